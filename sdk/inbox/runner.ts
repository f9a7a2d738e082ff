import { Fifo } from '../base/fifo.js';
import { now } from '../base/time.js';
import type { EventOptions } from '../contract.js';
import { decode } from '../protocol/decode.js';
import type { Extras, Headers, Ticket } from '../protocol/types.js';
import type { Inbox } from './inbox.js';
import { HandlerMessage, type Job } from './job.js';
import { Prefetch, RECALL_MS } from './prefetch.js';

const NO_HEADERS: Headers = Object.freeze({});

/** Runs one event's handler: in the order of delivery, and `concurrency` at a time over all sessions. */
export class Runner {
  #handler!: NonNullable<EventOptions['handler']>;
  #concurrency = 1;
  #running = 0;
  #pumping = false;
  readonly #waiting = new Fifo<Job>();
  /** Deliveries that have waited for an earlier run of their id. They go first, and are never recalled. */
  readonly #repeats = new Fifo<Job>();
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
    this.#handler = options.handler!;
    this.#concurrency = options.concurrency ?? 1;
    this.#pump();
  }

  offer(job: Job): void {
    if (this.#running < this.#concurrency && this.#waiting.length === 0) return this.#start(job);
    this.#waiting.push(job);
    if (this.#prefetch.count > 0) this.#watchWaiting();
    if (job.source.heading.aliveMs !== undefined) this.#keepAliveInLine(job);
  }

  #keepAliveInLine(job: Job): void {
    job.keepAliveWhile(() => this.#waiting.toArray().includes(job));
  }

  /** Removes the waiting jobs that `test` picks, and returns them. */
  drop(test: (job: Job) => boolean): Job[] {
    const dropped: Job[] = [];
    for (const jobs of [this.#repeats, this.#waiting])
      for (const job of jobs.drain()) (test(job) ? dropped : jobs).push(job);
    return dropped;
  }

  /** The server starts a new session, and a changed declaration, without prefetch. */
  forgetPrefetch(): void {
    if (this.#prefetch.count > 0) this.#recall();
  }

  #start(job: Job): void {
    const { origin, heading } = job.source;
    if (!this.inbox.isFresh(job)) return;
    const timed = this.#prefetch.times(this.#concurrency);
    const time = timed || job.expiresAt !== 0 ? now() : 0;
    if (job.expiresAt !== 0 && job.expiresAt <= time) return this.inbox.expire(job);
    const startedAt = timed ? time : 0;
    let result: unknown;
    let isPending: boolean;
    this.#running++;
    try {
      const body = decode(job.body!);
      const headers = job.headers === undefined ? NO_HEADERS : (decode(job.headers) as Required<Extras>['headers']);
      // A job outlasts its run, until its reply is known to have arrived, and must not keep its frame that long.
      job.body = job.headers = undefined;
      const handler = this.#handler;
      result =
        heading.direct === true
          ? this.#serveDirectly(job, headers, body as Ticket)
          : handler(body, new HandlerMessage(job, headers, body));
      isPending = typeof (result as PromiseLike<unknown> | undefined)?.then === 'function';
    } catch (error) {
      this.#running--;
      this.inbox.fail(job, error);
      return this.#observe(startedAt);
    }
    if (!isPending) {
      this.#running--;
      this.inbox.succeed(job, heading.request ? result : undefined);
      return this.#observe(startedAt);
    }
    job.release = this.#release;
    origin.start(job);
    if (heading.aliveMs !== undefined) job.keepAlive(heading.aliveMs);
    Promise.resolve(result).then(
      (reply) => this.#end(job, startedAt, true, reply),
      (error: unknown) => this.#end(job, startedAt, false, error),
    );
  }

  #serveDirectly(job: Job, headers: Headers, ticket: Ticket): Promise<boolean> {
    const handler = this.#handler;
    const run = (body: unknown) => handler(body, new HandlerMessage(job, headers, body));
    return this.inbox.direct!.serve(ticket, job.signal, job.source.feed.session.welcome.limits.bodyBytes, run);
  }

  #end(job: Job, startedAt: number, succeeded: boolean, result: unknown): void {
    job.source.origin.end(job);
    if (succeeded) this.inbox.succeed(job, result);
    else this.inbox.fail(job, result);
    this.#observe(startedAt);
    if (job.repeats !== undefined) for (const repeat of job.repeats) this.#repeats.push(repeat);
    if (job.release === undefined) this.#pump();
    else job.vacate();
  }

  readonly #release = (): void => {
    this.#running--;
    this.#pump();
  };

  #pump(): void {
    if (this.#pumping) return;
    this.#pumping = true;
    for (let job; this.#running < this.#concurrency && (job = this.#repeats.shift() ?? this.#waiting.shift());)
      this.#start(job);
    this.#pumping = false;
    if (this.#running === 0) this.inbox.conditions.check();
  }

  #observe(startedAt: number): void {
    if (startedAt === 0) return;
    const next = this.#prefetch.observe(now() - startedAt, this.#concurrency);
    if (next === 'recall') this.#recall();
    if (next !== 'count') return;
    for (const { session } of this.inbox.feeds)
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
    for (const feed of this.inbox.feeds) {
      if (feed.recalling.has(this.event)) continue;
      feed.recalling.add(this.event);
      const recallFrom = waiting.find((job) => job.source.feed === feed)?.tag ?? feed.lastTag + 1;
      feed.session.tell('prefetch', { event: this.event, count: 0, recallFrom });
    }
    this.inbox.conditions.check();
  }
}
