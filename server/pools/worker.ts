import { now, toSystemTime } from '../../sdk/base/time.js';
import { failure, ReflexError } from '../../sdk/protocol/errors.js';
import { randomSecret } from '../../sdk/protocol/ids.js';
import { changeablePartOf, type Method, type Params } from '../../sdk/protocol/operations.js';
import type { InstanceInfo } from '../../sdk/protocol/pools.js';
import type { Declaration, ServiceInfo } from '../../sdk/protocol/types.js';
import type { Connection } from '../operations/connection.js';
import type { PreAuthenticated } from '../operations/pre-authenticated.js';
import { runningAt } from './demand.js';
import { type PoolSpec, settingsOf } from './specs.js';
import type { WorkerProcess } from './process.js';

/** How long a worker may be without its connection. */
const RECONNECT_MS = 10_000;
/** How long a new worker has to add its events, and to show that it does not crash at once. */
const SETTLE_MS = 500;

/** One instance of a pool: its connections, and its process if the pool has started it. */
export class Worker {
  readonly secret = randomSecret();
  readonly startedAt = now();
  process: WorkerProcess | undefined;
  state: InstanceInfo['state'] = 'starting';
  /** When it came into that state. */
  since = now();
  /** The last time that the pool's load called for it. */
  neededAt = now();
  /** The round of the pool's backoff in which it was started. */
  round = 0;
  /** A restart has started another in its place. */
  replaced = false;
  /** Its events have been compared with those in the pool's settings. */
  checked = false;
  /** How it was last listed, if it was connected. */
  seen: ServiceInfo | undefined;
  /** By the tag of the client. A worker may call `connect()` more than once. */
  readonly #connections = new Map<string, Connection>();
  /** The tag of the client that has declared events. */
  #serving: string | undefined;
  /** The last connection of that client, once it has ended. */
  #lost: Connection | undefined;

  constructor(
    readonly id: string,
    readonly spec: PoolSpec,
    readonly logLevel: string,
  ) {}

  get connection(): Connection | undefined {
    return this.#serving === undefined ? this.#connections.values().next().value : this.#connections.get(this.#serving);
  }

  get leaving(): boolean {
    return this.state === 'retiring' || this.state === 'stopping';
  }

  /** Longer than `RECONNECT_MS` for one that has fallen silent, which may be in a handler that blocks. */
  get awayMs(): number {
    const consumers = this.#lost?.graceMs === Infinity ? this.#lost.service.consumers : [];
    return Math.max(RECONNECT_MS, ...consumers.map(({ timeoutMs }) => timeoutMs));
  }

  get settled(): boolean {
    return this.state === 'ready' && now() - this.since > SETTLE_MS;
  }

  /** Quick handlers start and end between two snapshots of the load. */
  get lastMailAt(): number {
    return this.connection?.service.lastMailAt ?? 0;
  }

  is({ id }: ServiceInfo): boolean {
    return id === this.connection?.service.id;
  }

  become(state: Worker['state']): void {
    if (state !== this.state) [this.state, this.since] = [state, now()];
  }

  preAuth(tag: string): PreAuthenticated {
    const { id: pool, user, namespace = '', params, links } = this.spec;
    return {
      credentials: { user, namespace },
      worker: { id: this.id, pool, params, links, logLevel: this.logLevel },
      adapt: (declaration) => this.#adapt(declaration, tag),
      onOpen: (connection) => this.#connections.set(tag, connection),
      onClose: (connection) => {
        if (this.#connections.get(tag) !== connection) return;
        this.#connections.delete(tag);
        if (tag === this.#serving) this.#lost = connection;
      },
    };
  }

  /** From here on it gets no new session, and other mail only if no other instance has room. */
  retire(): Promise<void> {
    this.become('retiring');
    return this.call('declare', changeablePartOf(this.connection?.service.declaration ?? {}));
  }

  /** Runs an operation as if the worker had asked for it. It fails only with the connection, which the pool sees. */
  call<M extends Method>(method: M, params: Params<M>): Promise<void> {
    const { connection } = this;
    return new Promise((done) => (connection ? connection.call(method, params, () => done()) : done()));
  }

  /** Resolves once its process has ended. */
  async stop(): Promise<void> {
    const { connection } = this;
    this.become('stopping');
    await this.call('leave', {});
    connection?.close(failure('KICKED', 'its pool has stopped this worker'));
    await this.process?.stop(connection !== undefined);
  }

  /** Its process is gone, which over `ssh` its sockets may be slow to show. */
  disconnect(): void {
    for (const connection of this.#connections.values()) connection.close(failure('KICKED', 'this worker has ended'));
    void this.#lost?.broker.calls.abandon(this.#lost, { id: this.#lost.service.id });
  }

  info(): InstanceInfo {
    const { id, state, seen } = this;
    const place = {
      pid: this.process?.pid,
      machine: seen?.machine,
      startedAt: Math.round(toSystemTime(this.startedAt)),
    };
    return { id, state, ...place, running: runningAt(seen), sessions: seen?.sessions ?? 0 };
  }

  #adapt(declaration: Declaration, tag: string): Declaration {
    const { spec } = this;
    // Instances with one key would replace each other, and their mail is the pool's to keep.
    const { key: _key, standby: _standby, disconnect: _disconnect, events = {}, ...own } = declaration;
    if (Object.keys(events).length > 0) this.#serve(tag);
    const withDefaults = Object.entries(events).map(([event, declared]) => {
      // Only the worker knows how many it runs at once.
      const { concurrency: _concurrency, ...configured } = settingsOf(spec, event);
      const timeoutMs = declared.timeoutMs ?? configured.timeoutMs ?? spec.sendTimeoutMs;
      return [event, { ...configured, ...declared, timeoutMs }] as const;
    });
    return {
      ...own,
      name: spec.service,
      type: spec.type ?? own.type,
      properties: spec.properties ? { ...own.properties, ...spec.properties } : own.properties,
      maxSessions: spec.maxSessions ?? own.maxSessions,
      reconnectTimeoutMs: RECONNECT_MS,
      events: Object.fromEntries(withDefaults),
      ...(this.leaving && { maxSessions: 0, priority: Number.MIN_SAFE_INTEGER }),
    };
  }

  #serve(tag: string): void {
    if (this.state === 'stopping') throw new ReflexError('KICKED', 'its pool has stopped this worker');
    if (this.#serving !== undefined && this.#serving !== tag && this.connection !== undefined) {
      const advice = 'Use addEvent() on the first, or give this one "servers" to make it a service of its own.';
      throw new ReflexError('INVALID_ARGUMENT', `a worker declares its events in one connect(). ${advice}`);
    }
    this.#serving = tag;
  }
}
