import { findBySeq } from '../../sdk/base/search.js';
import { failure, type Failure } from '../../sdk/protocol/errors.js';
import type { Message } from '../core/model/message.js';
import type { Eventually } from '../core/model/policy.js';
import { isInternal } from '../operations/pre-authenticated.js';
import { actionOf, dependsOnWhoIsThere } from '../reflex/chain/plans.js';
import type { Relay } from './relay.js';

/** Takes one client's sends through the reflexes at the edge, strictly in order, and on to their partitions. */
export class Screener {
  /** Sends that are refused already, kept only so that their refusal is reported in order. */
  readonly #refusals = new WeakMap<Message, Failure>();

  constructor(readonly relay: Relay) {}

  submit(message: Message, refusal?: Failure): void {
    const { lane } = this.relay;
    if (refusal !== undefined) this.#refusals.set(message, refusal);
    lane.received = message.seq;
    lane.undecided.push(message);
    lane.pendingBytes += message.size;
    this.#resume();
  }

  /** Withdraws a send that is yet to be decided. Returns whether it was one. */
  clear(seq: number): boolean {
    const { deciding, undecided } = this.relay.lane;
    const message = deciding?.seq === seq ? deciding : findBySeq(undecided, seq);
    if (message === undefined) return false;
    // A reflex may still be reading the one that is being decided.
    if (message !== deciding) message.body = undefined;
    this.#refusals.set(message, failure('CLEARED', `message ${message.id} was cleared`));
    return true;
  }

  /** While the server drains, its own clients go on, as does a running handler, which may need to send to finish. */
  get #maySend(): boolean {
    const { edge, inFlight, connection } = this.relay;
    return !edge.draining || (!edge.stopped && (inFlight.held.size > 0 || isInternal(connection)));
  }

  #resume(): void {
    const { lane } = this.relay;
    while (lane.deciding === undefined && lane.undecided.length > 0 && this.#maySend) {
      const message = (lane.deciding = lane.undecided.shift()!);
      lane.pendingBytes -= message.size;
      this.#decide(message);
    }
  }

  #decide(message: Message): void {
    const { edge, pendingSends } = this.relay;
    if (pendingSends.passResent(message)) return this.#decided(message, undefined);
    if (message.body === undefined) return this.#decided(message, this.#refusals.get(message));
    const unscreened = dependsOnWhoIsThere(message.route, edge.policy.chain.generation);
    const verdict = unscreened ? this.#authorize(message) : edge.policy.screen(message);
    if (verdict instanceof Promise) void this.#screenedLater(message, verdict, unscreened);
    else this.#screened(message, verdict, unscreened);
  }

  /** For a message whose `onMessage` hooks only its partition can find. */
  #authorize({ route }: Message): Eventually<Failure | undefined> {
    const { edge, connection } = this.relay;
    const { access, chain } = edge.policy;
    return access.refusalOf(actionOf(route, chain.generation, edge), connection.peer);
  }

  async #screenedLater(message: Message, verdict: Promise<Failure | undefined>, unscreened: boolean): Promise<void> {
    const reason = await verdict;
    if (this.relay.edge.stopped) return;
    this.#screened(message, this.#refusals.get(message) ?? reason, unscreened);
    this.#resume();
  }

  #screened(message: Message, refusal: Failure | undefined, unscreened: boolean): void {
    if (refusal === undefined) this.relay.pendingSends.pass(message, unscreened);
    this.#decided(message, refusal);
  }

  #decided(message: Message, refusal: Failure | undefined): void {
    const { edge, lane } = this.relay;
    lane.deciding = lane.screening = undefined;
    lane.decided = message.seq;
    if (refusal !== undefined) {
      lane.report(message.seq, { error: refusal }, true);
      edge.policy.observers.refusedMessage(message, refusal);
    }
    // A request's confirmation can ride with its reply, which saves the caller a frame.
    lane.confirm(!message.route.request);
  }
}
