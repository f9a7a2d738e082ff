import { Fifo } from '../base/fifo.js';
import { now } from '../base/time.js';
import type { EventOptions } from '../contract.js';
import { decode } from '../protocol/decode.js';
import type { Extras, Headers, Ticket } from '../protocol/types.js';
import { checkedHandler, type Handler } from '../typed-events.js';
import type { Inbox } from './inbox.js';
import { HandlerMessage, type Delivery } from './delivery.js';
import { Prefetch, RECALL_MS } from './prefetch.js';

const NO_HEADERS: Headers = Object.freeze({});

/** Runs one event's handler: in the order of delivery, and `concurrency` at a time over all sessions. */
export class Runner {
  #handler!: Handler;
  /** For requests and jobs, the only mail whose reply is checked. */
  #answeringHandler!: Handler;
  #concurrency = 1;
  #running = 0;
  #pumping = false;
  readonly #waiting = new Fifo<Delivery>();
  /** Deliveries that have waited for an earlier run of their id. They go first, and are never recalled. */
  readonly #repeats = new Fifo<Delivery>();
  readonly #prefetch = new Prefetch();
  #recallTimer: ReturnType<typeof setTimeout> | undefined;
  options!: EventOptions;

  constructor(
    readonly event: string,
    readonly inbox: Inbox,
  ) {}

  get idle(): boolean {
    return this.#running + this.#waiting.length + this.#repeats.length === 0;
  }

  configure(options: EventOptions): void {
    this.options = options;
    this.#handler = checkedHandler({ ...options, reply: undefined });
    this.#answeringHandler = checkedHandler(options);
    this.#concurrency = options.concurrency ?? 1;
    this.#pump();
  }

  offer(delivery: Delivery): void {
    if (this.#running < this.#concurrency && this.#waiting.length === 0) return this.#start(delivery);
    // A handler that has run on through a broken link needs the new tag now, for its progress.
    const running = delivery.route.origin.delivery(delivery.seq);
    if (running?.revoked === false) return void (running.repeats ??= []).push(delivery);
    this.#waiting.push(delivery);
    if (this.#prefetch.count > 0) this.#watchWaiting();
    if (delivery.route.heading.aliveMs !== undefined) this.#keepAliveInLine(delivery);
  }

  #keepAliveInLine(delivery: Delivery): void {
    delivery.keepAliveWhile(() => this.#waiting.toArray().includes(delivery));
  }

  /** Removes the waiting deliveries that `test` picks, and returns them. */
  drop(test: (delivery: Delivery) => boolean): Delivery[] {
    const dropped: Delivery[] = [];
    for (const deliveries of [this.#repeats, this.#waiting])
      for (const delivery of deliveries.drain()) (test(delivery) ? dropped : deliveries).push(delivery);
    return dropped;
  }

  /** The server starts a new session, and a changed declaration, without prefetch. */
  forgetPrefetch(): void {
    if (this.#prefetch.count > 0) this.#recall();
  }

  #start(delivery: Delivery): void {
    const { origin, heading } = delivery.route;
    if (!this.inbox.isFresh(delivery)) return;
    const timed = this.#prefetch.times(this.#concurrency);
    const time = timed || delivery.expiresAt !== 0 ? now() : 0;
    if (delivery.expiresAt !== 0 && delivery.expiresAt <= time) return this.inbox.expire(delivery);
    const startedAt = timed ? time : 0;
    let result: unknown;
    let isPending: boolean;
    this.#running++;
    try {
      const body = decode(delivery.body!);
      const headers =
        delivery.headers === undefined ? NO_HEADERS : (decode(delivery.headers) as Required<Extras>['headers']);
      // A delivery outlasts its run, until its reply is known to have arrived, and must not keep its frame that long.
      delivery.body = delivery.headers = undefined;
      const handler = heading.request ? this.#answeringHandler : this.#handler;
      result =
        heading.direct === true
          ? this.#serveDirectly(delivery, headers, body as Ticket)
          : handler(body, new HandlerMessage(delivery, headers, body));
      isPending = typeof (result as PromiseLike<unknown> | undefined)?.then === 'function';
    } catch (error) {
      this.#running--;
      this.inbox.fail(delivery, error);
      return this.#observe(startedAt);
    }
    if (!isPending) {
      this.#running--;
      this.inbox.succeed(delivery, heading.request ? result : undefined);
      return this.#observe(startedAt);
    }
    delivery.release = this.#release;
    origin.start(delivery);
    if (heading.aliveMs !== undefined) delivery.keepAlive(heading.aliveMs);
    Promise.resolve(result).then(
      (reply) => this.#end(delivery, startedAt, true, reply),
      (error: unknown) => this.#end(delivery, startedAt, false, error),
    );
  }

  #serveDirectly(delivery: Delivery, headers: Headers, ticket: Ticket): Promise<boolean> {
    const handler = this.#answeringHandler;
    const run = (body: unknown) => handler(body, new HandlerMessage(delivery, headers, body));
    return this.inbox.direct!.serve(
      ticket,
      delivery.signal,
      delivery.route.channel.session.welcome.limits.bodyBytes,
      run,
    );
  }

  #end(delivery: Delivery, startedAt: number, succeeded: boolean, result: unknown): void {
    delivery.route.origin.end(delivery);
    if (succeeded) this.inbox.succeed(delivery, result);
    else this.inbox.fail(delivery, result);
    this.#observe(startedAt);
    if (delivery.repeats !== undefined) for (const repeat of delivery.repeats) this.#repeats.push(repeat);
    if (delivery.release === undefined) this.#pump();
    else delivery.vacate();
  }

  readonly #release = (): void => {
    this.#running--;
    this.#pump();
  };

  #pump(): void {
    if (this.#pumping) return;
    this.#pumping = true;
    for (
      let delivery;
      this.#running < this.#concurrency && (delivery = this.#repeats.shift() ?? this.#waiting.shift());
    )
      this.#start(delivery);
    this.#pumping = false;
    if (this.#running === 0) this.inbox.conditions.check();
  }

  #observe(startedAt: number): void {
    if (startedAt === 0) return;
    const next = this.#prefetch.observe(now() - startedAt, this.#concurrency);
    if (next === 'recall') this.#recall();
    if (next !== 'count') return;
    for (const { session } of this.inbox.channels)
      session.tell('prefetch', { event: this.event, count: this.#prefetch.count });
  }

  #watchWaiting(): void {
    if (this.#recallTimer !== undefined) return;
    const newest = this.#waiting.at(this.#waiting.length - 1)!;
    this.#recallTimer = setTimeout(() => {
      this.#recallTimer = undefined;
      if (this.#prefetch.count === 0 || this.#waiting.length === 0) return;
      if (this.#waiting.toArray().includes(newest)) this.#recall();
      else this.#watchWaiting();
    }, RECALL_MS);
  }

  /** Hands back all that has not started, and what is still on its way here. */
  #recall(): void {
    this.#prefetch.reset();
    const waiting = this.#waiting.drain();
    for (const channel of this.inbox.channels) {
      if (channel.recalling.has(this.event)) continue;
      channel.recalling.add(this.event);
      const recallFrom = waiting.find((delivery) => delivery.route.channel === channel)?.tag ?? channel.lastTag + 1;
      channel.session.tell('prefetch', { event: this.event, count: 0, recallFrom });
    }
    this.inbox.conditions.check();
  }
}
