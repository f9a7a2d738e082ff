import { platform } from '#platform';
import type { AnyContract, EventOptions, EventTable, NameOrUnder } from './contract.js';
import { ReflexError } from './protocol/errors.js';
import type { Declaration, EventDeclaration, ServiceSettings } from './protocol/types.js';
import { jsonSchemaOf } from './standard-schema.js';
import type { Servers } from './transport/servers.js';
import type { InferredEvents } from './typed-events.js';

export interface OutboxOptions {
  /** Node: a folder that keeps unconfirmed sends and handled ids across a restart. Needs a `key`. */
  directory?: string;
  /** Browsers: the name of an IndexedDB database that does the same. */
  indexedDB?: string;
  /** Sends that may wait for a server or for credit. More fail with CAPACITY_EXCEEDED. Default one million. */
  maxMessages?: number;
  /** The same in bytes. Default 256 MiB. */
  maxBytes?: number;
}

export interface DirectOptions {
  /** Default `127.0.0.1`, which only callers on this machine reach. */
  host?: string;
  /** Default: a free one. */
  port?: number;
}

export interface ClientSettings extends ServiceSettings {
  /** Default `ws://127.0.0.1:7600`. */
  servers?: Servers | undefined;
  /** Use only servers with one of these roles. */
  roles?: readonly number[];
  /** Receive from every listed server at once. Sends still go to the preferred one. */
  allServers?: boolean;
  /** A function is called at each connect, and before the token expires. */
  token?: string | (() => string | Promise<string>) | undefined;
  /** How long `connect()`, and any call but a send, waits for a server. Default 5 s. */
  connectTimeoutMs?: number;
  /** Drop the connection after this long without traffic. The next call restores it. */
  idleMs?: number;
  outbox?: OutboxOptions;
  /** Aborting fails a `connect()` that is under way, or closes the service. No handler starts after it. */
  signal?: AbortSignal;
  /** Node: opens a port for direct requests. */
  direct?: boolean | DirectOptions;
  /** Node: joins this pool as a worker. One that the pool has started needs neither this nor `servers`. */
  pool?: { id: string; secret: string };
}

/** With a contract, `name` decides which events may be declared. */
export type ConnectOptions<Contract = AnyContract, Name extends keyof Contract = keyof Contract> = ClientSettings &
  (string extends Name
    ? { events?: EventTable<Contract[Name], Contract> }
    : | { [One in Name]: { name: NameOrUnder<One>; events?: EventTable<Contract[One], Contract> } }[Name]
      | { events?: undefined });

/** Without a contract, handlers are typed by their schemas. The compiler infers the last two parameters. */
export type OptionsFor<Contract, Name extends keyof Contract, Schemas, Replies> = [Schemas] extends [never]
  ? ConnectOptions<Contract, Name>
  : ClientSettings & { events?: InferredEvents<Schemas, Replies> };

export type UntypedOptions = ClientSettings & { events?: Record<string, EventOptions | undefined> };

/** What is left after the client's own settings goes to the server, which refuses what it does not know. */
export function declarationOf(options: UntypedOptions): Declaration {
  const { servers: _servers, roles: _roles, allServers: _all, token: _token, outbox: _outbox, ...rest } = options;
  const {
    connectTimeoutMs: _timeout,
    idleMs: _idle,
    direct: _direct,
    signal: _signal,
    events = {},
    ...settings
  } = rest;
  if (!isObject(events)) throw invalid('"events" must be an object, such as { charge: { handler } }');
  const stray = Object.entries(settings as object).find(([, value]) => typeof value === 'function');
  if (stray !== undefined)
    throw invalid(`"${stray[0]}" is a function. Handlers go in "events", and listeners to on().`);
  return { ...settings, events: Object.fromEntries(Object.entries(events).map(declareEvent)) };
}

function declareEvent([event, options]: [string, EventOptions | undefined]): [string, EventDeclaration] {
  const { handler, ...settings } = options ?? {};
  if (typeof options !== 'object' || (handler !== undefined && typeof handler !== 'function')) {
    throw invalid(`the event "${event}" must be declared as { handler: function } or {}`);
  }
  settings.schema = jsonSchemaOf(settings.schema, `events.${event}.schema`);
  settings.reply = jsonSchemaOf(settings.reply, `events.${event}.reply`, 'output');
  const stray = Object.entries(settings as object).find(([, value]) => typeof value === 'function');
  if (stray !== undefined)
    throw invalid(`"${stray[0]}" in the event "${event}" is a function. Did you mean "handler"?`);
  return [event, handler === undefined ? { ...settings, pull: true } : settings];
}

export const invalid = (message: string) => new ReflexError('INVALID_ARGUMENT', message);

export const isObject = (value: unknown) => typeof value === 'object' && value !== null && !Array.isArray(value);

/** For options that never reach a server, which would refuse what it does not know. */
export function checkCallOptions(method: string, options: object, known: readonly string[]): void {
  if (!isObject(options) || !Object.keys(options).every((name) => known.includes(name))) {
    throw invalid(`the options of ${method}() are { ${known.join(', ')} }`);
  }
  const { timeoutMs = 0 } = options as { timeoutMs?: unknown };
  if (typeof timeoutMs !== 'number' || Number.isNaN(timeoutMs)) throw invalid('"timeoutMs" must be a number');
}

export function checkListener(usage: string, listener: unknown): void {
  if (typeof listener !== 'function') throw invalid(`${usage} needs a function as its listener`);
}

/** JSON drops `undefined`, which would quietly turn `{ user: undefined }` into everybody. Returns the profile. */
export function refuseUndefined<Fields extends object>(profile: Fields): Fields {
  for (const key in profile) {
    if (profile[key] === undefined) throw invalid(`"${key}" is undefined in the profile. Leave it out to match any.`);
  }
  return profile;
}

/** Where the durable outbox is on this platform, if there is to be one. */
export function locationOf(outbox: OutboxOptions = {}): string | undefined {
  const location = outbox[platform.diskOption];
  if ((outbox.directory ?? outbox.indexedDB) === undefined || (typeof location === 'string' && location !== '')) {
    return location;
  }
  throw invalid(`a durable outbox needs a name in "outbox.${platform.diskOption}" here`);
}

export function checkSettings(options: UntypedOptions): void {
  if (typeof options !== 'object' || options === null) {
    throw invalid("connect() takes an object, such as { servers: 'ws://127.0.0.1:7600' }");
  }
  const misnamed = ['server', 'url'].find((name) => name in options);
  if (misnamed !== undefined) throw invalid(`"${misnamed}" is unknown. Did you mean "servers"?`);
  const { connectTimeoutMs, idleMs, outbox = {}, key, roles = [], token = '' } = options;
  const isKnown = (name: string) => ['directory', 'indexedDB', 'maxMessages', 'maxBytes'].includes(name);
  if (typeof outbox !== 'object' || outbox === null || !Object.keys(outbox).every(isKnown)) {
    throw invalid('"outbox" is an object that takes directory, indexedDB, maxMessages and maxBytes');
  }
  const { maxMessages, maxBytes } = outbox;
  for (const [name, value] of Object.entries({ connectTimeoutMs, idleMs, maxMessages, maxBytes })) {
    if (value === undefined || (typeof value === 'number' && value > 0)) continue;
    throw invalid(`"${name}" must be a number above 0`);
  }
  if (!Array.isArray(roles) || !roles.every(Number.isInteger)) throw invalid('"roles" must be an array of integers');
  if (typeof token !== 'string' && typeof token !== 'function') throw invalid('"token" must be a string or a function');
  if (locationOf(outbox) !== undefined && key === undefined) {
    throw invalid('a durable outbox needs a "key" to be found after a restart');
  }
}

export function checkSignal(signal: AbortSignal): void {
  if (typeof signal?.addEventListener !== 'function') {
    throw invalid('"signal" must be an AbortSignal, such as controller.signal');
  }
  if (signal.aborted) throw new ReflexError('ABORTED', 'the signal was aborted before the call');
}
