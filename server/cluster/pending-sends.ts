import { Fifo } from '../../sdk/base/fifo.js';
import { groupOf } from '../core/model/forward.js';
import type { Message } from '../core/model/message.js';
import type { Route } from '../core/model/route.js';
import { COMMON, type Placement } from './placement.js';
import type { Relay } from './relay.js';
import type { Upstream } from './upstream.js';

/** A message between its screening at the edge and its partition's confirmation. */
export class PendingSend {
  /** `resent`: a partition had it from an earlier connection, so it has not been screened again. */
  state: 'waiting' | 'written' | 'resent' | 'confirmed' = 'waiting';

  constructor(
    readonly message: Message,
    readonly unscreened: boolean,
  ) {}

  get seq(): number {
    return this.message.seq;
  }
}

/** One client's sends, each passed to its partition and confirmed to the client in the order that they came. */
export class PendingSends {
  /** The highest of this sender's numbers that any partition had at hello. */
  known = 0;
  readonly #unreleased = new Fifo<PendingSend>();
  #last: { route: Route; placement: Placement; upstream: Upstream } | undefined;

  constructor(readonly relay: Relay) {}

  pass(message: Message, unscreened: boolean): void {
    const { relay } = this;
    if (relay.ended === undefined) {
      const upstream = unscreened ? relay.upstream(COMMON) : this.#upstreamFor(message);
      upstream.sends.pass(this.#enter(message, unscreened));
    }
    this.#release();
  }

  /** Takes a resend that a partition has had already, which no reflex is to see again. Returns whether it is one. */
  passResent(message: Message): boolean {
    const { seq } = message;
    if (seq > this.known) return false;
    const sends = [...this.relay.upstreams.values()].map((upstream) => upstream.sends);
    const holder = sends.find(({ taken }) => taken.has(seq));
    if (holder === undefined) return false;
    const settled = sends.some(({ taken }) => seq <= taken.floor);
    if (!settled) holder.pass(Object.assign(this.#enter(message, false), { state: 'resent' }));
    this.#release();
    return true;
  }

  /** Confirms to the client as far as no partition is behind. */
  confirm(): void {
    this.#release();
    this.relay.lane.confirm(true);
  }

  #enter(message: Message, unscreened: boolean): PendingSend {
    const { lane } = this.relay;
    const send = new PendingSend(message, unscreened);
    this.#unreleased.push(send);
    lane.unreleased.push(message);
    lane.pendingBytes += message.size;
    return send;
  }

  #release(): void {
    const { lane } = this.relay;
    while (this.#unreleased.length > 0 && this.#unreleased.at(0)!.state === 'confirmed') {
      this.#unreleased.shift();
      lane.pendingBytes -= lane.unreleased.shift()!.size;
    }
  }

  #upstreamFor(message: Message): Upstream {
    const { relay } = this;
    const { route, details } = message;
    const { placement } = relay.cluster;
    if (details !== undefined && (details.forward ?? details.orderKey ?? details.sticky) !== undefined) {
      const partitions = new Set(groupOf(message).map((one) => placement.ofMessage(one)));
      return relay.upstream(partitions.size === 1 ? [...partitions][0]! : COMMON);
    }
    if (this.#last?.route !== route || this.#last.placement !== placement)
      this.#last = { route, placement, upstream: relay.upstream(placement.ofMessage(message)) };
    return this.#last.upstream;
  }
}
