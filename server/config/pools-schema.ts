import type { LinkInfo } from '../../sdk/protocol/pools.js';
import type { EventSettings } from '../../sdk/protocol/types.js';
import type { PoolConfig, PoolsConfig } from './pools.js';
import { duration, logLevel, record, type Schema, text, word } from './shapes.js';

const name = { ...word, maxLength: 200 };
const count = (minimum: number) => ({ type: 'integer', minimum });
const port = { type: 'integer', minimum: 1, maximum: 65_535 };
const table = (values: object) => ({ type: 'object', additionalProperties: values });
const params = { type: 'object', default: {}, description: 'Handed to the workers as they are.' };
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
  id: { ...name, description: 'Unique among the pools.' },
  description: { type: 'string', description: 'Shown to operators.' },
  service: { ...name, description: 'The name of the service. Default: the id.' },
  type: { ...name, description: 'The type of the service.' },
  properties: { ...table({ type: [...scalar, 'array'], items: { type: scalar } }), description: 'Its properties.' },
  user: { ...word, maxLength: 256, description: 'The user that the workers are. Default: pool:<id>.' },
  namespace: { ...name, description: 'The namespace that the workers are in.' },
  events: { ...table(record(eventKeys)), description: 'As in a declaration. Default: learnt from a worker.' },
  command: { ...text, description: 'The program that is a worker, run with no shell. Default: the stock worker.' },
  args: { type: 'array', items: { type: 'string' }, default: [], description: 'Its arguments.' },
  cwd: { ...text, description: 'Where it runs. Default: the folder of this file.' },
  env: { ...table({ type: 'string' }), default: {}, description: 'Environment variables for it.' },
  url: { ...text, description: 'Where started workers reach this server. Default: its local address.' },
  autoStart: { type: 'boolean', default: true, description: 'false starts nothing: workers join with the secret.' },
  secret: { type: 'string', minLength: 32, description: 'Lets workers that were started elsewhere join.' },
  minInstances: { ...count(0), default: 0, description: 'Workers that run even when idle.' },
  maxInstances: { ...count(1), default: 4, description: 'The most workers that the pool runs.' },
  maxQueueSize: { ...count(0), default: 0, description: 'Waiting messages for each instance, past which it grows.' },
  maxSessions: { ...count(1), description: 'Sticky sessions of one worker. Default: what the worker declares.' },
  restartDelayMs: { ...duration, default: 500, description: 'The wait after a failure. It doubles, up to 30 s.' },
  startTimeoutMs: { ...duration, default: 30_000, description: 'How long a worker has to become ready.' },
  idleMs: { ...duration, default: 60_000, description: 'How long a worker that is not needed stays.' },
  sendTimeoutMs: { ...duration, description: 'The timeoutMs of events that set none.' },
  logLevel: {
    ...logLevel,
    description: "The least severe of the workers' lines that are logged. Default: the server's.",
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
