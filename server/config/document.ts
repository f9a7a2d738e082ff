import { readFile } from 'node:fs/promises';
import { findNodeAtLocation, parseTree, printParseErrorCode, type Node, type ParseError } from 'jsonc-parser';
import { messageOf } from '../../sdk/protocol/errors.js';
import { invalid, type Path } from './problems.js';
import { substitute, substitutedKeys } from './variables.js';

/** A JSON file with its variables substituted. */
export interface Document {
  found: boolean;
  value: unknown;
  /** `file:line` of a place, or of its nearest parent. */
  locate: (path: Readonly<Path>) => string;
}

// None quotes the file, because the broken line may hold a secret.
const syntaxProblems: Partial<Record<ReturnType<typeof printParseErrorCode>, string>> = {
  InvalidSymbol: 'this is not JSON. Put keys and text in straight double quotes, and start comments with //.',
  InvalidNumberFormat: 'this number is malformed. Write plain digits.',
  PropertyNameExpected: 'a key in double quotes is expected. Look for a doubled comma or a missing }.',
  ValueExpected: 'a value is missing. Add one, or remove the stray comma.',
  ColonExpected: 'a colon is missing after the key.',
  CommaExpected: 'a comma is missing before this point.',
  CloseBraceExpected: 'a closing } is missing.',
  CloseBracketExpected: 'a closing ] is missing.',
  EndOfFileExpected: 'there is more after the end of the object. Remove it, or the } that closes too early.',
  UnexpectedEndOfComment: 'this comment is not closed. End it with */.',
  UnexpectedEndOfString: 'this text is not closed. End it with " on the same line.',
  InvalidEscapeCharacter: 'a backslash starts an escape. In a path, write / or \\\\.',
  InvalidUnicode: '\\u needs four hex digits. In a path, write / or \\\\.',
  InvalidCharacter: 'this text holds a control character. Write a tab as \\t.',
};

/** A missing file reads as an empty object. */
export async function readDocument(file: string): Promise<Document> {
  let text: string;
  try {
    text = new TextDecoder('utf-8', { fatal: true }).decode(await readFile(file));
  } catch (cause) {
    const { code } = cause as NodeJS.ErrnoException;
    if (code === 'ENOENT') return { found: false, value: {}, locate: () => file };
    if (code === 'ERR_ENCODING_INVALID_ENCODED_DATA')
      throw invalid(`${file}:1`, 'this is not UTF-8. Save it as UTF-8.');
    throw invalid(file, `cannot be read (${messageOf(cause)}). Make it a file that this user may read.`, { cause });
  }
  return parseDocument(text, file);
}

function parseDocument(text: string, file: string): Document {
  const at = ({ offset }: { offset: number }) => `${file}:${text.slice(0, offset).split(/\r\n?|\n/).length}`;
  const errors: ParseError[] = [];
  const root = parseTree(text, errors, { allowTrailingComma: true, allowEmptyContent: true });
  const [error] = errors;
  if (error) throw invalid(at(error), syntaxProblems[printParseErrorCode(error.error)] ?? 'this is not JSON.');
  // An editor that truncates before it writes must not be taken to have removed every setting.
  if (!root) throw invalid(`${file}:1`, 'the file is empty. For the defaults, write {}.');
  if (root.type !== 'object') throw invalid(at(root), 'the file must hold one object. Put its keys between { and }.');

  const locate = (path: Readonly<Path>): string => {
    const node = findNodeAtLocation(root, [...path]);
    if (!node) return locate(path.slice(0, -1));
    return at(node.parent?.type === 'property' ? node.parent : node);
  };
  return { found: true, value: valueOf(root, at), locate };
}

function valueOf(node: Node, at: (node: Node) => string): unknown {
  if (node.type === 'string') return substitute(node.value as string, () => at(node));
  if (!node.children) return node.value;

  const members = new Map<string, unknown>();
  const substituted = new Set<string>();
  for (const [index, child] of node.children.entries()) {
    const isProperty = child.type === 'property';
    const key = String(isProperty ? child.children![0]!.value : index);
    const member = isProperty ? child.children![1]! : child;
    if (members.has(key)) throw invalid(at(child), `${JSON.stringify(key)} is given twice. Remove one of them.`);
    members.set(key, valueOf(member, at));
    if (member.type === 'string' && members.get(key) !== member.value) substituted.add(key);
  }
  const value = node.type === 'array' ? [...members.values()] : Object.fromEntries(members);
  substitutedKeys.set(value, substituted);
  return value;
}
