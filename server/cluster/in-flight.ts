import { Fifo } from '../../sdk/base/fifo.js';
import { Ring } from '../../sdk/base/ring.js';
import { MAX_TIMER_MS } from '../../sdk/base/time.js';
import type { Span } from '../../sdk/protocol/bytes.js';
import { failure } from '../../sdk/protocol/errors.js';
import { NO_TAG, type Notices } from '../../sdk/protocol/operations.js';
import { handlerTimeoutMs } from '../../sdk/protocol/types.js';
import type { Connection } from '../operations/connection.js';
import type { RelayedDelivery, UpstreamMail } from './upstream-mail.js';

const tagOf = ({ tag }: RelayedDelivery) => tag;

/** All that one client holds, from every partition. */
export class InFlightDeliveries {
  readonly held = new Ring(tagOf);
  readonly prefetch = new Map<string, number>();
  /**
   * Each partition gives an event its whole `concurrency`. The SDK keeps the surplus waiting; for any other client
   * it waits here.
   */
  readonly #slots: Map<string, { running: number; waiting: Fifo<() => void> }> | undefined;
  readonly #timers = new Set<NodeJS.Timeout>();

  constructor(readonly connection: Connection) {
    this.#slots = connection.link.awaitOutcome && new Map();
  }

  give(relayed: RelayedDelivery, body: Span, headers: Span | undefined): void {
    if (this.#slots !== undefined && !this.#acquireSlot(relayed, body, headers)) return;
    this.connection.link.deliver(this.add(relayed), body, headers);
  }

  add(relayed: RelayedDelivery): RelayedDelivery {
    relayed.tag = ++this.connection.service.lastTag;
    this.held.add(relayed);
    return relayed;
  }

  /** Takes a delivery from the client, and returns it if its partition still waits to hear of it. */
  take(tag: number): RelayedDelivery | undefined {
    const relayed = this.held.get(tag);
    if (relayed === undefined) return undefined;
    this.held.delete(relayed);
    relayed.from?.held.delete(relayed);
    if (this.#slots !== undefined) this.#releaseSlot(relayed);
    return relayed.from === undefined ? undefined : relayed;
  }

  /** Of an event with a handler, only the first `concurrency` can be running. */
  started(): Set<RelayedDelivery> {
    const { consumers } = this.connection.service;
    const room = new Map(consumers.map(({ event, pull, concurrency }) => [event, pull ? Infinity : concurrency]));
    const takesRoom = ({ route: { heading } }: RelayedDelivery) => {
      const left = room.get(heading.event) ?? Infinity;
      room.set(heading.event, left - 1);
      return left > 0;
    };
    return new Set(this.held.all().filter(takesRoom));
  }

  cancel(mail: UpstreamMail, notice: Notices['cancel']): void {
    if (notice.tag === NO_TAG) return this.#cancelEarlier(notice);
    const relayed = mail.held.get(notice.tag);
    if (relayed === undefined) return;
    if (relayed.tag !== 0) this.connection.link.notify('cancel', { ...notice, tag: relayed.tag });
    if (!notice.revoked) return;
    mail.held.delete(relayed);
    relayed.from = undefined;
    this.take(relayed.tag);
  }

  /** Their partition no longer times them, and a handler that never ends must not keep its place for ever. */
  orphan(orphans: RelayedDelivery[]): void {
    const { events } = this.connection.service.declaration;
    const byTimeout = new Map<number, RelayedDelivery[]>();
    for (const relayed of orphans) {
      const { event, aliveMs } = relayed.route.heading;
      const timeoutMs = Math.min(handlerTimeoutMs(events?.[event]?.timeoutMs, aliveMs, relayed.hasSteps), MAX_TIMER_MS);
      relayed.from = undefined;
      if (byTimeout.get(timeoutMs)?.push(relayed) === undefined) byTimeout.set(timeoutMs, [relayed]);
    }
    for (const [timeoutMs, group] of byTimeout) {
      const timer = setTimeout(() => this.#timers.delete(timer) && this.#revoke(group, timeoutMs), timeoutMs);
      this.#timers.add(timer);
    }
  }

  close(): void {
    for (const timer of this.#timers) clearTimeout(timer);
  }

  /** It came through an earlier tunnel, of this connection or of another. */
  #cancelEarlier(notice: Notices['cancel']): void {
    const isIt = ({ from, id }: RelayedDelivery) => from === undefined && id === notice.id;
    const tag = this.held.all().find(isIt)?.tag ?? NO_TAG;
    this.connection.link.notify('cancel', { ...notice, tag });
    this.take(tag);
  }

  #revoke(orphans: RelayedDelivery[], timeoutMs: number): void {
    const reason = failure('TIMEOUT', `the handler ran past its ${timeoutMs} ms`, { outcome: 'unknown' });
    for (const { tag, id } of orphans.filter((one) => one.from === undefined && this.held.get(one.tag) === one)) {
      this.connection.link.notify('cancel', { tag, id, reason, revoked: true });
      this.take(tag);
    }
  }

  #acquireSlot(relayed: RelayedDelivery, body: Span, headers: Span | undefined): boolean {
    const { event } = relayed.route.heading;
    const slots = this.#slots!.get(event) ?? { running: 0, waiting: new Fifo<() => void>() };
    this.#slots!.set(event, slots);
    const room = slots.running < this.#roomOf(event);
    if (room) slots.running++;
    else slots.waiting.push(() => relayed.from !== undefined && this.give(relayed, body, headers));
    return room;
  }

  #releaseSlot({ route: { heading } }: RelayedDelivery): void {
    const slots = this.#slots!.get(heading.event);
    if (slots === undefined || slots.running === 0) return;
    slots.running--;
    while (slots.waiting.length > 0 && slots.running < this.#roomOf(heading.event)) slots.waiting.shift()!();
  }

  #roomOf(event: string): number {
    return (this.connection.service.declaration.events?.[event]?.concurrency ?? 1) + (this.prefetch.get(event) ?? 0);
  }
}
