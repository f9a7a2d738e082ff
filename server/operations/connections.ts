import { Deadlines } from '../../sdk/base/deadlines.js';
import { now } from '../../sdk/base/time.js';
import { failure, type Failure, toFailure } from '../../sdk/protocol/errors.js';
import { MISSED_HEARTBEATS } from '../../sdk/protocol/operations.js';
import type { ServerConfig } from '../config/types.js';
import type { Feeds } from '../rooms/feeds.js';
import type { AccessControl, ConnectionObserver } from './hooks.js';
import type { Peer } from './peer.js';
import type { Broker } from './broker.js';
import type { Administration } from './admin.js';
import { Connection, type Wire } from './connection.js';
import { ShortRoutes } from './short-routes.js';

/** Every open connection, with the timers that watch over them all. */
export class Connections {
  readonly deadlines = new Deadlines<Connection>((connection) => this.#overdue(connection));
  /** Both are set by the wiring, before anybody connects. */
  admin!: Administration;
  feeds!: Feeds;
  readonly #open = new Set<Connection>();
  #compressAbove = Infinity;
  readonly #heartbeat: NodeJS.Timeout;

  constructor(
    readonly broker: Broker,
    readonly access: AccessControl,
    readonly observers: ConnectionObserver,
    readonly config: ServerConfig,
    /** One for the whole server, however many partitions it owns. */
    readonly routeBudget = ShortRoutes.budget(broker.limits),
  ) {
    this.#heartbeat = setInterval(() => this.#beat(), config.heartbeatMs);
  }

  get size(): number {
    return this.#open.size;
  }

  /** A `patient` connection may be a person typing, and gets no time limit for hello where none is needed. */
  add(link: Wire, peer: Peer, patient = false): Connection {
    const connection = new Connection(this, link, peer);
    this.#open.add(connection);
    if (!patient || this.access.authenticates)
      connection.deadline = this.deadlines.add(now() + this.broker.limits.helloMs, connection);
    return connection;
  }

  /** Its welcome has gone out. */
  opened(connection: Connection): void {
    if (this.#compressAbove !== Infinity) this.#compress(connection);
    connection.preAuth?.onOpen?.(connection);
    this.observers.joined(connection.service, connection.peer);
  }

  compressAbove(bytes: number): void {
    if (bytes === this.#compressAbove) return;
    this.#compressAbove = bytes;
    for (const connection of this.#open) if (connection.state === 'open') this.#compress(connection);
  }

  remove(connection: Connection, reason: Failure): void {
    this.#open.delete(connection);
    this.deadlines.cancel(connection.deadline);
    connection.preAuth?.onClose?.(connection);
    const { state, service, peer } = connection;
    const { address } = peer;
    if (state === 'open' || state === 'left')
      this.observers.disconnected(service, peer, state === 'left' ? failure('CLOSED', 'it left') : reason);
    this.broker.log.debug(
      { address, service: service?.identity.name, code: reason.code, reason: reason.message },
      'disconnected',
    );
  }

  /** Closes the connections that the reflexes of a reload would not have let in, and ends such memberships. */
  async recheck(): Promise<void> {
    const check = async (connection: Connection) => {
      connection.joins?.hold();
      await connection.reauthenticate();
      const { peer, service } = connection;
      if (this.access.authenticates && service.identity.user !== peer.user) {
        connection.close(failure('DISCONNECTED', 'the server now authenticates its users'));
      }
      await connection.joins?.recheck();
      await this.access.admitService(peer, service.id, service.declaration, () => {});
      if (connection.watchers?.size)
        await this.access.require({ operation: 'watch', permission: 'list', params: {} }, peer);
    };
    // Those of a pool's workers, which no reflex authenticates.
    for (const { preAuth, joins } of this.#open) if (preAuth !== undefined) void joins?.recheck();
    const connections = [...this.#open].filter(
      ({ state, peer, preAuth }) => state !== 'new' && peer.reflex === undefined && preAuth === undefined,
    );
    await Promise.all(
      connections.map(async (connection) => {
        // One that is still being greeted has been judged in part by the old reflexes, and simply comes again.
        if (connection.state === 'greeting')
          connection.close(failure('DISCONNECTED', 'the reflexes changed during hello'));
        else if (connection.state === 'open')
          await check(connection).catch((error: unknown) => connection.close(toFailure(error)));
      }),
    );
  }

  close(reason = failure('DISCONNECTED', 'the server is shutting down')): void {
    clearInterval(this.#heartbeat);
    this.deadlines.stop();
    for (const connection of this.#open) connection.close(reason);
  }

  #compress({ link, peer }: Connection): void {
    if (peer.address !== 'in-process') link.compressAbove?.(this.#compressAbove);
  }

  #overdue(connection: Connection): void {
    const expired = failure('UNAUTHENTICATED', 'the credentials have expired. A token function renews them in time.');
    const late = failure('TIMEOUT', `hello was not done within limits.helloMs of ${this.broker.limits.helloMs}`);
    connection.close(connection.state === 'open' ? expired : late);
  }

  #beat(): void {
    for (const connection of this.#open) {
      connection.silentBeats = connection.link.beat() ? 0 : connection.silentBeats + 1;
      if (connection.silentBeats < MISSED_HEARTBEATS) continue;
      // A handler that blocks its event loop is silent too, and has until its `timeoutMs`.
      connection.close(failure('DISCONNECTED', `the client missed ${MISSED_HEARTBEATS} heartbeats`), Infinity);
    }
  }
}
