import { Kind } from '../../sdk/protocol/frames.js';
import type { Session } from '../../sdk/session.js';
import type { Relay } from './relay.js';

/** What the client had been told at one moment. Once it is known to have seen that, the partitions are told so. */
interface Checkpoint {
  position: number;
  confirmed: number;
  /** How many frames had come from each partition. */
  frames: Map<Session, number>;
}

/** A partition keeps an outcome until the client has it, not only the edge, which may be the next thing to fail. */
export class Receipts {
  /** Oldest first, and at most two: the first stays until it is seen, and the second takes in all that follows. */
  readonly #checkpoints: Checkpoint[] = [];

  constructor(readonly relay: Relay) {}

  pass(): void {
    const { connection, lane, upstreams } = this.relay;
    const { link } = connection;
    this.#tellSeen();
    let frames: Checkpoint['frames'] | undefined;
    for (const upstream of upstreams.values()) {
      if (upstream.owesReceipt && upstream.session) {
        frames ??= this.#checkpoints.length === 2 ? this.#checkpoints.pop()!.frames : new Map();
        frames.set(upstream.session, upstream.session.frames.received);
      }
      upstream.owesReceipt = false;
    }
    if (frames === undefined) return;
    this.#checkpoints.push({ position: link.position, confirmed: lane.confirmed, frames });
    this.#tellSeen();
  }

  #tellSeen(): void {
    while (this.#checkpoints.length > 0 && this.#checkpoints[0]!.position <= this.relay.connection.link.seen) {
      const { confirmed, frames } = this.#checkpoints.shift()!;
      for (const [session, received] of frames) {
        session.frames.receipt = received;
        session.frames.begin(Kind.Confirm).uint(confirmed);
      }
    }
  }
}
