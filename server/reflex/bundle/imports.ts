import { parseIfValid } from './loops.js';

/** The names that a module imports, by where from. */
export async function importedNames(code: string): Promise<Record<string, string[]>> {
  const names: Record<string, string[]> = {};
  for (const statement of (await parseIfValid(code))?.body ?? []) {
    if (statement.type !== 'ImportDeclaration') continue;
    const fromThere = (names[String(statement.source.value)] ??= []);
    for (const one of statement.specifiers) {
      if (one.type === 'ImportDefaultSpecifier') fromThere.push('default');
      else if (one.type === 'ImportSpecifier' && one.imported.type === 'Identifier') fromThere.push(one.imported.name);
    }
  }
  return names;
}
