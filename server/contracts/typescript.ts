import type { JsonSchema } from '../../sdk/protocol/types.js';
import { type ServiceContracts, nameGiver } from './catalog.js';
import { SchemaDocument } from './document.js';
import { documentationOf, SchemaTypes } from './schema-types.js';
import { block, identifierOf, member, union } from './syntax.js';

const HEADING = '// Written by `reflexmq types` from the schemas of a running server. To change it, run that again.';

/** A module that exports the contract as `name`, with a type for each definition that a schema refers to. */
export function typeScriptOf(catalog: ServiceContracts, name: string): string {
  const giveName = nameGiver(name);
  const declarations: string[] = [];

  const part = (service: string, event: string, key: 'body' | 'reply', schemas: JsonSchema[]) => {
    const nameFor = (definition: string) => giveName(identifierOf(service, event, key, definition));
    const written = schemas.map((schema) => new SchemaTypes(new SchemaDocument(schema), nameFor).write());
    declarations.push(...written.flatMap((one) => one.declarations));
    return member(key, union(written.map(({ type }) => type)), { comment: schemas.map(documentationOf).find(Boolean) });
  };

  const services = catalog.map(({ name: service, events }) => {
    const members = events.map(({ name: event, bodies, replies }) =>
      member(event, block([part(service, event, 'body', bodies), part(service, event, 'reply', replies)])),
    );
    return member(service, block(members));
  });
  return [HEADING, `export interface ${name} ${block(services).text}`, ...declarations].join('\n\n');
}
