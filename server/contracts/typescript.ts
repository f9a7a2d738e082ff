import type { JsonSchema } from '../../sdk/protocol/types.js';
import { type Catalog, nameGiver } from './catalog.js';
import { SchemaDocument } from './document.js';
import { documentationOf, SchemaTypes } from './schema-types.js';
import { block, identifierOf, intersection, member, patternMember, union } from './syntax.js';

const HEADING = '// Written by `reflexmq types` from the schemas of a running server. To change it, run that again.';

/** A module that exports the contract as `name`, with a type for each definition that a schema refers to. */
export function typeScriptOf(catalog: Catalog, name: string): string {
  const giveName = nameGiver(name);
  const declarations: string[] = [];

  const part = (service: string, event: string, key: 'body' | 'reply', schemas: JsonSchema[]) => {
    const nameFor = (definition: string) => giveName(identifierOf(service, event, key, definition));
    const written = schemas.map((schema) => new SchemaTypes(new SchemaDocument(schema), nameFor).write());
    declarations.push(...written.flatMap((one) => one.declarations));
    return member(key, union(written.map(({ type }) => type)), { comment: schemas.map(documentationOf).find(Boolean) });
  };

  const services = catalog.services.map(({ name: service, events }) => {
    const members = events.map(({ name: event, bodies, replies }) =>
      member(event, block([part(service, event, 'body', bodies), part(service, event, 'reply', replies)])),
    );
    return member(service, block(members));
  });
  // Each in a type of its own, since within one type a name that fits a pattern would have to have its events.
  const rooms = catalog.rooms.map(({ match, events }) => {
    const members = events.map(({ name: event, body }) => member(event, block([part(match, event, 'body', [body])])));
    return block([patternMember(match, block(members))]);
  });
  const contract =
    rooms.length === 0
      ? `export interface ${name} ${block(services).text}`
      : `export type ${name} = ${intersection(services.length === 0 ? rooms : [block(services), ...rooms]).text};`;
  return [HEADING, contract, ...declarations].join('\n\n');
}
