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
  role: { type: 'integer', default: 1, description: 'A number whose meaning is yours. Clients prefer lower roles.' },
  host: { ...text, default: '127.0.0.1', description: 'The address to listen on.' },
  port: {
    type: 'integer',
    minimum: 0,
    maximum: 65_535,
    default: 7600,
    description: 'The port for WebSocket and HTTP. 0 picks a free one.',
  },
  data: { ...text, description: 'The folder of the store, relative to this file. Default: ./data where it is run.' },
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
        description: 'How long a silent server keeps its partitions.',
      },
      partitions: {
        type: 'integer',
        minimum: 1,
        maximum: 1024,
        default: 12,
        description: 'How many the store has. Fixed when it is made.',
      },
    }),
    default: {},
    description: 'Used with a store.',
  },
  allowAnonymous: {
    type: 'boolean',
    default: false,
    description: 'Lets peers that no reflex has authenticated connect from beyond this machine.',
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
  heartbeatMs: { ...duration, default: 10_000, description: 'How often each connection is checked for life.' },
  shutdownMs: {
    ...duration,
    minimum: 0,
    default: 10_000,
    description: 'How long a shutdown waits for running handlers.',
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
    description: 'The least severe lines that are logged.',
  },
  limits: { ...record(Object.fromEntries(limits)), default: {}, description: 'The bounds of the server.' },
  direct: {
    type: 'array',
    items: record({
      service: { ...patterns, description: 'Names of services. * is a wildcard.' },
      event: { ...patterns, description: 'Names of events. * is a wildcard.' },
    }),
    default: [],
    description: 'The requests whose bodies may go straight between a caller and a worker.',
  },
  ...poolsKeys,
  ...webKeys,
};

const entryKeys: Record<keyof ReflexEntry, Schema> = {
  use: { ...word, description: 'A file or folder in the directory, else a shipped reflex, else an npm package.' },
  name: { ...word, description: 'Unique in the list. Default: the value of use.' },
  match: {
    ...record({
      service: { ...patterns, description: 'Names of services that the message could reach. * is a wildcard.' },
      room: { ...patterns, description: 'Names of rooms. * is a wildcard. An entry with only service sees no room.' },
      event: { ...patterns, description: 'Names of events. * is a wildcard.' },
    }),
    description: 'The messages that this reflex sees. Default: all.',
  },
  options: { type: 'object', description: 'Checked against the options schema of the reflex.' },
  roles: {
    type: 'array',
    minItems: 1,
    items: { type: 'integer' },
    description: 'Runs only on servers with one of these roles. Default: on all.',
  },
  enabled: { type: 'boolean', description: 'false keeps the entry without running it.' },
  shadow: { type: 'boolean', description: 'true counts what the reflex would do, and applies none of it.' },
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
