import { Fifo } from '../../../sdk/base/fifo.js';
import { afterTurn } from '../../base/turn.js';
import type { Committer } from '../../store/committer.js';
import type { Agenda } from '../model/agenda.js';
import type { Consumer } from '../model/consumer.js';
import type { Copy } from '../model/copy.js';
import type { Runtime } from '../model/runtime.js';
import type { Service } from '../model/service.js';

/** A consumer that holds less than this, with its next body, never waits for the sockets. */
const LIGHT_BYTES = 16 * 1024;
const REVIEW_MS = 10;

/** What the transport knows of the output that peers have yet to take. */
export interface Unsent {
  /** May be too high, until `review`. */
  readonly total: number;
  /** Measures again, and drops the peers that have stopped reading. */
  review(): void;
}

interface Deps extends Runtime {
  readonly agenda: Agenda;
  readonly committer: Committer;
}

/** Holds deliveries back that the sockets have no room for, or whose replies the store has none for. */
export class Backpressure {
  unsent: Unsent = { total: 0, review() {} };
  /** Handed over in this turn of the event loop, and perhaps in no socket yet. */
  #fresh = 0;
  /** Longest waiting first. */
  readonly #waiting = new Fifo<{ service: Service; size: number; resume: () => void }>();

  constructor(readonly deps: Deps) {}

  /** Counts the copy as on its way. If there is no room, stalls the service until there may be. */
  admits({ message: { size, route } }: Copy, { heldBytes, pull, service }: Consumer): boolean {
    const { agenda, committer } = this.deps;
    if (route.replies && route.stored && committer.isBackedUp) {
      void this.deps.sleep(REVIEW_MS).then(agenda.stall(service));
      return false;
    }
    // Small bodies are counted by the block. A `get` is answered whatever the sockets hold, as any call is.
    if ((heldBytes % LIGHT_BYTES) + size < LIGHT_BYTES || pull) return true;
    size = Math.max(size, LIGHT_BYTES);
    if (this.#fits(size)) {
      if (this.#fresh === 0) afterTurn(() => (this.#fresh = 0));
      this.#fresh += size;
      return true;
    }
    this.#waiting.push({ service, size, resume: agenda.stall(service) });
    if (this.#waiting.length === 1) void this.#resumeInOrder();
    return false;
  }

  /** Within half of `limits.outputBytes`, so that receivers who read never take it to the whole. */
  #fits(size: number): boolean {
    const held = this.unsent.total + this.#fresh;
    return held === 0 || held + size <= this.deps.limits.outputBytes / 2;
  }

  async #resumeInOrder(): Promise<void> {
    while (this.#waiting.length > 0 && !this.deps.stopped) {
      await this.deps.sleep(REVIEW_MS);
      this.unsent.review();
      for (let first; (first = this.#waiting.at(0)) && (!first.service.attachment || this.#fits(first.size));)
        this.#waiting.shift()!.resume();
    }
  }
}
