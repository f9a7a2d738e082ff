import type { AnyContract, EventOptions, EventTable } from './contract.js';
import { ReflexError } from './protocol/errors.js';
import type { Declaration, EventDeclaration, ServiceSettings } from './protocol/types.js';
import type { Servers } from './transport/servers.js';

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

export interface ClientSettings extends ServiceSettings {
  /** Default `ws://127.0.0.1:7600`. */
  servers?: Servers;
  /** Use only servers with one of these roles. */
  roles?: readonly number[];
  /** Receive from every listed server at once. Sends still go to the preferred one. */
  allServers?: boolean;
  /** A function is called at each connect, and before the token expires. */
  token?: string | (() => string | Promise<string>);
  /** How long `connect()`, and any call but a send, waits for a server. Default 5 s. */
  connectTimeoutMs?: number;
  /** Drop the connection after this long without traffic. The next call restores it. */
  idleMs?: number;
  outbox?: OutboxOptions;
}

/** With a contract, `name` decides which events may be declared. */
export type ConnectOptions<Contract = AnyContract, Name extends keyof Contract = keyof Contract> = ClientSettings &
  (string extends Name
    ? { events?: EventTable<Contract[Name]> }
    : { [One in Name]: { name: One; events?: EventTable<Contract[One]> } }[Name] | { events?: undefined });

export type UntypedOptions = ClientSettings & { events?: Record<string, EventOptions | undefined> };

/** What is left after the client's own settings goes to the server, which refuses what it does not know. */
export function declarationOf(options: UntypedOptions): Declaration {
  const { servers: _servers, roles: _roles, allServers: _all, token: _token, outbox: _outbox, ...rest } = options;
  const { connectTimeoutMs: _timeout, idleMs: _idle, events = {}, ...settings } = rest;
  return { ...settings, events: Object.fromEntries(Object.entries(events).map(declareEvent)) };
}

function declareEvent([event, options]: [string, EventOptions | undefined]): [string, EventDeclaration] {
  const { handler, ...settings } = options ?? {};
  if (typeof options !== 'object' || (handler !== undefined && typeof handler !== 'function')) {
    throw new ReflexError('INVALID_ARGUMENT', `the event "${event}" must be declared as { handler: function } or {}`);
  }
  return [event, handler === undefined ? { ...settings, pull: true } : settings];
}

export function checkSettings(options: UntypedOptions): void {
  if (typeof options !== 'object' || options === null) {
    throw new ReflexError('INVALID_ARGUMENT', "connect() takes an object, such as { servers: 'ws://127.0.0.1:7600' }");
  }
  const { connectTimeoutMs, idleMs, outbox: { directory, indexedDB, ...bounds } = {}, key } = options;
  for (const [name, value] of Object.entries({ connectTimeoutMs, idleMs, ...bounds })) {
    const known = ['connectTimeoutMs', 'idleMs', 'maxMessages', 'maxBytes'].includes(name);
    if (!known)
      throw new ReflexError('INVALID_ARGUMENT', '"outbox" takes directory, indexedDB, maxMessages and maxBytes');
    if (value === undefined || (typeof value === 'number' && value > 0)) continue;
    throw new ReflexError('INVALID_ARGUMENT', `"${name}" must be a number above 0`);
  }
  if ((directory ?? indexedDB) !== undefined && key === undefined) {
    throw new ReflexError('INVALID_ARGUMENT', 'a durable outbox needs a "key", which says whose it is after a restart');
  }
}
