import { now } from '../../sdk/base/time.js';
import { failure, type Failure, ReflexError } from '../../sdk/protocol/errors.js';
import { formatId } from '../../sdk/protocol/ids.js';
import type { Method, Params, Result, Welcome } from '../../sdk/protocol/operations.js';
import type { Route } from '../core/model/route.js';
import type { Connection, Wire } from '../operations/connection.js';
import type { Peer } from '../operations/peer.js';
import { CallWire } from '../transport/call-wire.js';
import type { Callers } from './callers.js';

/** A connection with no socket of its own, which serves one HTTP call at a time. */
export class Caller extends CallWire implements Wire {
  readonly connection: Connection;
  readonly congested = false;
  /** The reflexes that it was opened under. */
  readonly accessVersion: number;
  /** These are set once it is welcomed. */
  welcome!: Welcome;
  owner = '';
  /** Infinity while it is in use. */
  idleSince = Infinity;
  #seq = 0;
  #interrupt: ((error: ReflexError) => void) | undefined;

  constructor(
    readonly callers: Callers,
    peer: Peer,
  ) {
    super();
    this.accessVersion = callers.connections.access.version;
    this.connection = callers.connections.add(this, peer);
  }

  /** Rejects too if the connection ends first. */
  call<M extends Method>(method: M, params: Params<M>): Promise<Result<M>> {
    return new Promise((resolve, reject) => {
      [this.#interrupt, this.#seq] = [reject, 0];
      this.connection.call(method, params, (error, result) => {
        this.#interrupt = undefined;
        if (error === undefined) resolve(result as Result<M>);
        else reject(ReflexError.from(error));
      });
    });
  }

  /** Withdraws the request that it waits for, or tells its handler to stop. */
  readonly abort = (): void => {
    this.connection.call('clear', { id: formatId(this.welcome.origin, this.#seq) }, () => {});
  };

  close(why: string): void {
    this.connection.close(failure('CLOSED', why));
  }

  override awaitOutcome(seq: number, route: Route): Promise<unknown> {
    return super.awaitOutcome((this.#seq = seq), route);
  }

  /** It declares no events, and joins no room. */
  deliver(): void {}
  deliverBatch(): void {}

  notify(_name: unknown, _params: unknown, onSeen?: () => void): void {
    if (onSeen !== undefined) queueMicrotask(onSeen);
  }

  beat(): boolean {
    if (now() - this.idleSince > this.callers.idleMs) this.close('no HTTP call has used it for gateway.idleMs');
    return true;
  }

  welcomed(): void {}

  end(reason: Failure): void {
    this.callers.forget(this);
    this.#interrupt?.(ReflexError.from(this.welcome === undefined ? reason : { ...reason, outcome: 'unknown' }));
  }
}
