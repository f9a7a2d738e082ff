import { limitMaxima, type Limits, limitTable } from './limits.js';
import { fittedLimits } from './machine-limits.js';
import { poolsKeys } from './pools-schema.js';
import { duration, logLevel, patterns, record, type Schema, text, word } from './shapes.js';
import type { ReflexEntry, ServerConfig } from './types.js';
import { webKeys } from './web-schema.js';

const $schema = { type: 'string', description: 'The schema that editors check this file against.' };

const limits = Object.entries(limitTable).map(([name, [value, description]]): [string, Schema] => [
  name,
  {
    type: 'integer',
    minimum: name.endsWith('GraceMs') ? 0 : 1,
    ...(name in limitMaxima && { maximum: limitMaxima[name as keyof Limits] }),
    // Unless these are set, they follow other limits or the machine.
    ...(name !== 'frameBytes' && !fittedLimits.includes(name) && { default: value }),
    description,
  },
]);

const serverKeys: Record<keyof ServerConfig, Schema> = {
  name: { ...word, default: 'main', description: 'The name of this server, as in servers.lst.' },
  role: {
    type: 'integer',
    default: 1,
    description: 'The rank of this server. Clients prefer servers with lower roles.',
  },
  host: { ...text, default: '127.0.0.1', description: 'The address to listen on.' },
  port: {
    type: 'integer',
    minimum: 0,
    maximum: 65_535,
    default: 7600,
    description: 'The port for WebSocket and HTTP. 0 picks a free one.',
  },
  data: {
    ...text,
    description: 'The folder of the store, relative to this file. Default: ./data in the working directory.',
  },
  store: {
    ...text,
    pattern: '^postgres(ql)?://',
    description: 'a postgres:// URL: the database of a cluster, in place of the embedded store',
  },
  cluster: {
    ...record({
      url: {
        ...text,
        pattern: '^wss?://[^\\s]+$',
        description: 'a ws:// or wss:// URL, at which the other servers reach this one',
      },
      leaseMs: {
        ...duration,
        minimum: 500,
        default: 3000,
        description: 'How long a server may be silent before the others take over its partitions.',
      },
      partitions: {
        type: 'integer',
        minimum: 1,
        maximum: 1024,
        default: 12,
        description: 'How many partitions the data is divided into. It cannot be changed once the store exists.',
      },
    }),
    default: {},
    description: 'The settings of a cluster. They apply only if store is set.',
  },
  allowAnonymous: {
    type: 'boolean',
    default: false,
    description: 'Lets clients on other machines connect without logging in.',
  },
  origins: {
    type: 'array',
    items: text,
    default: [],
    description: 'Browser origins that may connect, such as https://app.example.com.',
  },
  hosts: {
    type: 'array',
    items: text,
    default: [],
    description: 'Names under which the server may be reached, such as mq.example.com.',
  },
  heartbeatMs: {
    ...duration,
    default: 10_000,
    description: 'How often the server checks that each connection is alive.',
  },
  shutdownMs: {
    ...duration,
    minimum: 0,
    default: 10_000,
    description: 'The longest that a shutdown or a drain waits for work that cannot survive it, such as requests.',
  },
  metricServices: {
    type: 'array',
    items: word,
    default: ['*'],
    description: 'The names, or patterns, of the services that have metrics of their own.',
  },
  logLevel: {
    ...logLevel,
    default: 'info',
    description: 'The lowest level that is logged.',
  },
  limits: {
    ...record(Object.fromEntries(limits)),
    default: {},
    description: 'Limits on sizes, counts and times. Each has a default.',
  },
  direct: {
    type: 'array',
    items: record({
      service: { ...patterns, description: 'Names of services. * is a wildcard.' },
      event: { ...patterns, description: 'Names of events. * is a wildcard.' },
    }),
    default: [],
    description: 'The requests whose bodies may go straight from a caller to a worker, and not through the server.',
  },
  ...poolsKeys,
  ...webKeys,
};

const entryKeys: Record<keyof ReflexEntry, Schema> = {
  use: {
    ...word,
    description:
      'The reflex to run: a file or folder in the directory, a shipped reflex or an npm package, in that order.',
  },
  name: {
    ...word,
    description: 'A name that is unique in the list. Set it to list one reflex twice. Default: the value of use.',
  },
  match: {
    ...record({
      service: { ...patterns, description: 'Names of services that the message could reach. * is a wildcard.' },
      room: { ...patterns, description: 'Names of rooms. * is a wildcard. An entry with only service sees no room.' },
      event: { ...patterns, description: 'Names of events. * is a wildcard.' },
    }),
    description: 'The messages that this reflex sees. Default: all.',
  },
  options: {
    type: 'object',
    description: 'The options of the reflex. They are checked against its schema, if it has one.',
  },
  roles: {
    type: 'array',
    minItems: 1,
    items: { type: 'integer' },
    description: 'Runs only on servers with one of these roles. Default: on all.',
  },
  enabled: { type: 'boolean', description: 'false keeps the entry without running it.' },
  shadow: {
    type: 'boolean',
    description: 'true tries the reflex on live traffic: what it would do is counted, but not applied.',
  },
  timeoutMs: { ...duration, description: 'How long one call of a hook may take.' },
};

export const serverSchema = record({ $schema, ...serverKeys });

export const reflexesSchema = record({
  $schema,
  directory: { ...text, default: '../reflexes', description: 'The folder of reflexes, relative to this file.' },
  reflexes: {
    type: 'array',
    items: { ...record(entryKeys), required: ['use'] },
    default: [],
    description: 'The reflexes that run, in this order.',
  },
});
