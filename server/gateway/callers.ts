import { ReflexError } from '../../sdk/protocol/errors.js';
import { taskTime } from '../base/clock.js';
import type { Connections } from '../operations/connections.js';
import type { Peer } from '../operations/peer.js';
import { Caller } from './caller.js';
import { HttpError } from './problems.js';

const MAX_IDLE = 1024;

const ownerOf = ({ namespace, user }: Peer) => (user === undefined ? namespace : JSON.stringify([namespace, user]));
const ignore = () => {};

/** Lends each HTTP call a connection of its user, so that few of them pay for a hello. */
export class Callers {
  /** The longest unused comes first, in both. */
  readonly #idle = new Set<Caller>();
  readonly #byOwner = new Map<string, Caller[]>();

  constructor(
    readonly connections: Connections,
    readonly idleMs: number,
  ) {}

  /** A connection that acts as `peer`, who is authenticated, until it is given back. */
  async take(peer: Peer): Promise<Caller> {
    const { access } = this.connections;
    const caller = this.#byOwner.get(ownerOf(peer))?.at(-1);
    if (caller === undefined) return this.open(peer);
    this.forget(caller);
    try {
      // Its hello was allowed to other credentials.
      if (access.checksServices) await access.admitService(peer, caller.welcome.id, { user: peer.user }, ignore);
    } catch (error) {
      this.giveBack(caller);
      throw error;
    }
    // A reload judges the last call's credentials again, and might close the connection under this one.
    if (caller.accessVersion !== access.version || caller.connection.state !== 'open') {
      caller.close('the reflexes have changed');
      return this.open(peer);
    }
    caller.connection.setPeer(peer);
    return caller;
  }

  /** The same, but one that nobody has used. */
  async open(peer: Peer): Promise<Caller> {
    const { connections } = this;
    const isFull = () => connections.size >= connections.broker.limits.connections;
    if (isFull()) this.#closeOldest();
    if (isFull()) throw new HttpError(503, 'CAPACITY_EXCEEDED', 'the server is at limits.connections');
    if (connections.broker.draining) throw shuttingDown();
    const caller = new Caller(this, peer);
    try {
      caller.welcome = await caller.call('hello', {});
    } catch (error) {
      const reloaded = caller.accessVersion !== connections.access.version;
      if (reloaded && (error as ReflexError).code === 'DISCONNECTED') return this.open(peer);
      throw error;
    }
    caller.owner = ownerOf(caller.connection.peer);
    return caller;
  }

  giveBack(caller: Caller): void {
    if (caller.connection.state !== 'open') return;
    caller.connection.broker.trimReports(caller.connection);
    caller.idleSince = taskTime();
    this.#idle.add(caller);
    const others = this.#byOwner.get(caller.owner);
    if (others === undefined) this.#byOwner.set(caller.owner, [caller]);
    else others.push(caller);
    if (this.#idle.size > MAX_IDLE) this.#closeOldest();
  }

  /** It is no longer there to be lent. */
  forget(caller: Caller): void {
    if (!this.#idle.delete(caller)) return;
    caller.idleSince = Infinity;
    const others = this.#byOwner.get(caller.owner)!;
    if (others.length === 1) this.#byOwner.delete(caller.owner);
    else if (others.at(-1) === caller) others.pop();
    else others.splice(others.indexOf(caller), 1);
  }

  #closeOldest(): void {
    this.#idle.values().next().value?.close('it was unused, and its place is needed');
  }
}

export function shuttingDown(): ReflexError {
  return new ReflexError('DISCONNECTED', 'the server is shutting down');
}
