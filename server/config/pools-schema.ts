import type { LinkInfo } from '../../sdk/protocol/pools.js';
import type { EventSettings } from '../../sdk/protocol/types.js';
import type { PoolConfig, PoolsConfig } from './pools.js';
import { duration, logLevel, record, type Schema, text, word } from './shapes.js';

const name = { ...word, maxLength: 200 };
const count = (minimum: number) => ({ type: 'integer', minimum });
const port = { type: 'integer', minimum: 1, maximum: 65_535 };
const table = (values: object) => ({ type: 'object', additionalProperties: values });
const params = {
  type: 'object',
  default: {},
  description: 'Values of your own, which are passed to the workers unchanged.',
};
const schema = { type: ['object', 'boolean'] };
const scalar = ['string', 'number', 'boolean', 'null'];

const eventKeys: Record<keyof EventSettings, Schema> = {
  schema,
  reply: schema,
  assertFormats: { type: 'boolean' },
  concurrency: { ...count(1), maximum: 16_384 },
  retry: record({ attempts: count(1), backoffMs: count(0) }),
  timeoutMs: duration,
  exposeErrors: { type: 'boolean' },
};

export const poolKeys: Record<keyof PoolConfig, Schema> = {
  id: { ...name, description: 'The name of the pool. No two pools may have the same one.' },
  description: { type: 'string', description: 'Shown to operators.' },
  service: { ...name, description: 'The name of the service. Default: the id.' },
  type: { ...name, description: 'The type of the service.' },
  properties: {
    ...table({ type: [...scalar, 'array'], items: { type: scalar } }),
    description: 'The properties of the service.',
  },
  user: { ...word, maxLength: 256, description: 'The user that the workers connect as. Default: pool:<id>.' },
  namespace: { ...name, description: 'The namespace that the workers are in.' },
  events: {
    ...table(record(eventKeys)),
    description: 'The events of the service, as in connect(). Default: those that a worker declares.',
  },
  command: {
    ...text,
    description: 'The program to start for each worker, with no shell. Default: the built-in worker.',
  },
  args: { type: 'array', items: { type: 'string' }, default: [], description: 'The arguments of the command.' },
  cwd: { ...text, description: 'The folder in which the command runs. Default: the folder of this file.' },
  env: { ...table({ type: 'string' }), default: {}, description: 'Environment variables for the command.' },
  url: { ...text, description: 'The URL at which the workers reach this server. Default: its local address.' },
  autoStart: {
    type: 'boolean',
    default: true,
    description: 'With false, you start the workers yourself, and they join with the secret.',
  },
  secret: { type: 'string', minLength: 32, description: 'Lets workers that were started elsewhere join.' },
  minInstances: { ...count(0), default: 0, description: 'How many workers keep running when there is no work.' },
  maxInstances: { ...count(1), default: 4, description: 'The most workers that the pool runs.' },
  maxQueueSize: {
    ...count(0),
    default: 0,
    description: 'The pool grows when more messages than this are waiting for each worker.',
  },
  maxSessions: {
    ...count(1),
    description: 'The most sticky sessions that one worker holds. Default: what the worker declares.',
  },
  restartDelayMs: {
    ...duration,
    default: 500,
    description: 'The wait before a failed worker is started again. It doubles, up to 30 s.',
  },
  startTimeoutMs: { ...duration, default: 30_000, description: 'How long a worker has to become ready.' },
  idleMs: { ...duration, default: 60_000, description: 'How long a spare worker may be idle before it is stopped.' },
  sendTimeoutMs: { ...duration, description: 'The timeoutMs of events that set none.' },
  logLevel: {
    ...logLevel,
    description: "The lowest level of the workers' lines that is logged. Default: the server's.",
  },
  params,
  links: { type: 'array', items: word, default: [], description: 'The names of the links that the workers get.' },
};

const linkKeys: Record<keyof LinkInfo, Schema> = {
  protocol: { enum: ['tcp', 'tls'], default: 'tcp' },
  mode: { enum: ['listen', 'call'] },
  localAddress: word,
  localPort: port,
  remoteAddress: word,
  remotePort: port,
  params,
};

export const poolsKeys: Record<keyof PoolsConfig, Schema> = {
  pools: {
    type: 'array',
    items: { ...record(poolKeys), required: ['id'] },
    default: [],
    description: 'Services whose workers the server starts as load rises.',
  },
  links: {
    ...table({ ...record(linkKeys), required: ['mode'] }),
    default: {},
    description: 'TCP and TLS endpoints by name, for the pools that name them.',
  },
};
