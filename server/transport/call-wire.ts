import { Fifo } from '../../sdk/base/fifo.js';
import { Span } from '../../sdk/protocol/bytes.js';
import { decode } from '../../sdk/protocol/decode.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { formatId } from '../../sdk/protocol/ids.js';
import type { Outcome } from '../../sdk/protocol/operations.js';
import type { Route } from '../core/model/route.js';

/** A send whose call has not been answered. */
interface Waiting {
  route: Route;
  note: Outcome;
  resolve(result: unknown): void;
  reject(error: ReflexError): void;
}

/** What the wires whose sends are calls share: it turns a lane's confirmations and reports into their answers. */
export abstract class CallWire {
  /** Its peer gives no receipts, so what is written counts as seen. */
  readonly position = 0;
  readonly seen = 0;
  readonly #sends = new Map<number, Waiting>();
  readonly #unconfirmed = new Fifo<number>();

  awaitOutcome(seq: number, route: Route): Promise<unknown> {
    this.#unconfirmed.push(seq);
    return new Promise((resolve, reject) => this.#sends.set(seq, { route, note: {}, resolve, reject }));
  }

  confirm(upTo: number): void {
    while (this.#unconfirmed.length > 0 && this.#unconfirmed.at(0)! <= upTo) {
      const seq = this.#unconfirmed.shift()!;
      const send = this.#sends.get(seq);
      if (send?.route.until === 'accepted' && !send.note.paced) this.report(seq, { done: true });
    }
  }

  report(seq: number, outcome: Outcome | Span): void {
    const send = this.#sends.get(seq);
    if (send === undefined) return;
    const { id, copies, overflowed, position } = send.note;
    if (outcome instanceof Span) send.resolve(decode(outcome, 'peek'));
    else if (outcome.error !== undefined) send.reject(ReflexError.from(outcome.error));
    else if (outcome.done)
      send.resolve({ id: id ?? formatId(send.route.lane.origin, seq), copies, overflowed, position });
    else return void Object.assign(send.note, outcome);
    this.#sends.delete(seq);
  }
}
