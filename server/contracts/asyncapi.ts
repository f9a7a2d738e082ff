import type { JsonSchema } from '../../sdk/protocol/types.js';
import { type Catalog, nameGiver } from './catalog.js';
import { type Keywords, SchemaDocument } from './document.js';
import { Draft7 } from './draft7.js';

/** A key that AsyncAPI allows, and that needs no escaping in a reference. The true name is given beside it. */
function keyOf(...names: string[]): string {
  const words = names
    .filter(Boolean)
    .map((name) => (name.match(/[A-Za-z0-9]+/g) ?? ['unnamed']).join('_').slice(0, 60));
  return words.join('.');
}

function serverOf(address: string): Keywords {
  const { host, protocol, pathname } = new URL(address);
  return { host, protocol: protocol.slice(0, -1), ...(pathname !== '/' && { pathname }) };
}

/** In an address, these would be read as a parameter, a query or a fragment. */
const UNFIT_FOR_ADDRESS = /[{}?#]/;

/** Each `*` becomes a parameter. */
function roomAddressOf(match: string): Keywords {
  if (UNFIT_FOR_ADDRESS.test(match)) return { address: null };
  const nameFor = nameGiver();
  const parameters: Keywords = {};
  const address = match.replace(/\*+/g, () => {
    const name = nameFor('name');
    parameters[name] = { description: 'Any text.' };
    return `{${name}}`;
  });
  return address === match ? { address } : { address, parameters };
}

/** A channel for each service and each pattern of rooms, with operations for their events. */
export function asyncApiOf(catalog: Catalog, info: { title: string; version: string }, url: string): Keywords {
  const [channelKey, operationKey, schemaKey] = [nameGiver(), nameGiver(), nameGiver()];
  const channels: Keywords = {};
  const operations: Keywords = {};
  const schemas: Keywords = {};

  const payloadOf = (variants: JsonSchema[], ...names: string[]) => {
    if (variants.includes(true)) return {};
    const references = variants.map((schema) => {
      const keyFor = (definition: string) => schemaKey(keyOf(...names, definition));
      const { reference, components } = new Draft7(new SchemaDocument(schema), keyFor).write();
      Object.assign(schemas, Object.fromEntries(components));
      return reference;
    });
    return references.length === 1 ? references[0] : { anyOf: references };
  };

  /** Returns what adds a message to the channel, and gives the references to both. */
  const channelFor = (key: string, fields: Keywords) => {
    const messageKey = nameGiver();
    const messages: Keywords = {};
    return (name: string, payload: unknown) => {
      const message = messageKey(keyOf(name));
      messages[message] = { name, payload };
      channels[key] = { ...fields, messages };
      return { channel: { $ref: `#/channels/${key}` }, messages: [{ $ref: `#/channels/${key}/messages/${message}` }] };
    };
  };

  for (const { name: service, events } of catalog.services) {
    const address = UNFIT_FOR_ADDRESS.test(service) ? null : service;
    const addMessage = channelFor(channelKey(keyOf(service)), { address, title: service });
    const addReply = channelFor(channelKey(keyOf(service, 'replies')), {
      address: null,
      title: `Replies of ${service}`,
    });
    for (const { name: event, bodies, replies } of events) {
      const declaresReply = replies.some((reply) => reply !== true);
      operations[operationKey(keyOf(service, event))] = {
        action: 'receive',
        ...addMessage(event, payloadOf(bodies, service, event, 'body')),
        ...(declaresReply && { reply: addReply(event, payloadOf(replies, service, event, 'reply')) }),
      };
    }
  }
  for (const { match, events } of catalog.rooms) {
    const room = `room ${match}`;
    const addMessage = channelFor(channelKey(keyOf(room)), { ...roomAddressOf(match), title: `Room ${match}` });
    for (const { name: event, body } of events) {
      const references = addMessage(event, payloadOf([body], room, event, 'body'));
      operations[operationKey(keyOf(room, event, 'publish'))] = { action: 'receive', ...references };
      operations[operationKey(keyOf(room, event, 'join'))] = { action: 'send', ...references };
    }
  }
  return {
    asyncapi: '3.0.0',
    info,
    defaultContentType: 'application/json',
    servers: { reflexmq: serverOf(url) },
    channels,
    operations,
    components: { schemas },
  };
}
