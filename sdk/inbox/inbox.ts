import { Lru } from '../base/lru.js';
import { type Conditions, MAX_TIMER_MS, now } from '../base/time.js';
import type { EventOptions } from '../contract.js';
import type { DirectPort } from '../platform/direct/port.js';
import { type Reader, Span } from '../protocol/bytes.js';
import { failure, type Failure } from '../protocol/errors.js';
import { Kind } from '../protocol/frames.js';
import type { Notices } from '../protocol/operations.js';
import { handlerTimeoutMs } from '../protocol/types.js';
import type { Session } from '../session.js';
import { type Answer, encodeReply, refusalOf } from './answer.js';
import { Feed } from './feed.js';
import { Handled, Origin } from './handled.js';
import type { Job } from './job.js';
import { Runner } from './runner.js';

const MAX_LOST_ANSWERS = 16_384;
/** Any later, a message that failed here is more likely back by a redrive, which is meant to run it again. */
const LOST_FAILURE_MS = 30_000;

/** Brings the deliveries of every session to their handlers, and sees to it that no id runs twice. */
export class Inbox {
  readonly handled = new Handled();
  readonly feeds = new Set<Feed>();
  /** By id: what `get()` has taken and no server is known to have settled. */
  readonly pulled = new Map<string, Job>();
  direct: DirectPort | undefined;
  readonly #runners = new Map<string, Runner>();
  /** By id: answers that went down with their link, to give when the message comes again. */
  readonly #lostAnswers = new Lru<string, { attempt: number; answer: Answer; at: number }>(MAX_LOST_ANSWERS);
  readonly #orphanTimers = new Set<ReturnType<typeof setTimeout>>();

  constructor(
    readonly conditions: Conditions,
    readonly onHandlerError: (job: Job, error: unknown) => void,
  ) {}

  get idle(): boolean {
    return [...this.#runners.values()].every((runner) => runner.idle);
  }

  /** A runner outlives its event's removal, since deliveries may still be on their way. */
  setHandler(event: string, options: EventOptions): void {
    const runner = this.#runners.get(event) ?? new Runner(event, this);
    this.#runners.set(event, runner);
    runner.configure(options);
    runner.forgetPrefetch();
  }

  attach(session: Session): Feed {
    for (const runner of this.#runners.values()) runner.forgetPrefetch();
    const feed = new Feed(session, this.handled);
    this.feeds.add(feed);
    return feed;
  }

  detach(feed: Feed): void {
    this.feeds.delete(feed);
    for (const { job, answer } of feed.takeUnseen()) this.keepLost(job, answer);
    for (const runner of this.#runners.values()) runner.drop((job) => job.source.feed === feed);
    for (const job of this.handled.jobs()) {
      job.repeats = job.repeats?.filter((repeat) => repeat.source.feed !== feed);
      const runner = this.#runners.get(job.source.heading.event);
      if (job.source.feed === feed && job.release !== undefined && runner !== undefined) this.#timeOrphan(job, runner);
    }
    this.conditions.check();
  }

  read(feed: Feed, kind: number, reader: Reader): void {
    if (kind === Kind.Route) return feed.readHeading(reader);
    const job = feed.readJob(reader);
    const { event } = job.source.heading;
    if (feed.recalling.size > 0 && feed.recalling.has(event)) return;
    this.#runners.get(event)!.offer(job);
  }

  cancel(feed: Feed, { id, tag, reason, revoked }: Notices['cancel']): void {
    const isIt = (job: Job) => job.source.feed === feed && job.tag === tag;
    const { origin, seq } = Origin.of(id, this.handled);
    const job = origin.job(seq);
    const unstarted = [...this.#runners.values()].flatMap((runner) => runner.drop(isIt));
    if (!revoked) {
      for (const one of unstarted) this.expire(one);
      return job?.abort(reason);
    }
    // The reply has crossed this notice, and the server has ignored it.
    const late = feed.unsaved(tag);
    if (late !== undefined) this.keepLost(late.job, late.answer);
    if (job === undefined) return;
    job.repeats = job.repeats?.filter((repeat) => !isIt(repeat));
    job.revoke(reason);
  }

  /** Whether the job is to run. If its id is running or has ended here, this takes care of it. */
  isFresh(job: Job): boolean {
    const { origin, feed } = job.source;
    const running = origin.job(job.seq);
    if (running !== undefined) {
      this.#waitFor(running, job);
      return false;
    }
    if (this.#lostAnswers.size > 0 && this.#repeatAnswer(job)) return false;
    if (!origin.has(job.seq)) return true;
    feed.settleHandled(job);
    return false;
  }

  succeed(job: Job, reply: unknown): void {
    const { origin, heading, feed } = job.source;
    // A job's reply is not kept on this disk, so after a restart it must run again to have one.
    origin.add(job.seq, heading.stored && !heading.request);
    if (heading.request) this.#answer(job, encodeReply(reply, feed.session.welcome.limits.bodyBytes));
    else if (feed.open && !job.revoked) feed.acknowledge(job.tag);
  }

  fail(job: Job, error: unknown): void {
    this.#answer(job, refusalOf(error));
    this.onHandlerError(job, error);
  }

  expire(job: Job): void {
    job.source.feed.answer(job, { unrun: 'expired' });
  }

  close(reason: Failure): void {
    this.direct?.close();
    for (const timer of this.#orphanTimers) clearTimeout(timer);
    for (const job of this.handled.jobs()) job.abort(reason);
  }

  #waitFor(running: Job, repeat: Job): void {
    const { origin } = running.source;
    (running.repeats ??= []).push(repeat);
    if (running.revoked)
      repeat.keepAliveWhile(() => origin.job(running.seq) === running && running.repeats!.includes(repeat));
  }

  #answer(job: Job, answer: Answer): void {
    if (job.source.feed.open && !job.revoked) job.source.feed.answer(job, answer);
    // A job that finished too late is tried again, perhaps here, where it will not run twice.
    else if (!job.revoked || (answer instanceof Span && job.source.heading.stored)) this.keepLost(job, answer);
  }

  /** Keeps an answer that no server has taken, for when its message comes again. */
  keepLost(job: Job, answer: Answer): void {
    this.#lostAnswers.set(job.id, { attempt: job.attempt, answer, at: now() });
  }

  #repeatAnswer(job: Job): boolean {
    const lost = this.#lostAnswers.get(job.id);
    this.#lostAnswers.delete(job.id);
    if (lost === undefined) return false;
    const { attempt, answer, at } = lost;
    // A later attempt means that the server has counted the failure, but not that it knows the failure is final.
    const stands =
      answer instanceof Span || attempt === job.attempt || (answer.retryable === false && attempt < job.attempt);
    if (!stands || (!(answer instanceof Span) && now() - at > LOST_FAILURE_MS)) return false;
    job.source.feed.answer(job, answer);
    return true;
  }

  /** Its server can no longer time it, and a handler that never ends must not keep its place for ever. */
  #timeOrphan(job: Job, { options }: Runner): void {
    const timeoutMs = handlerTimeoutMs(options.timeoutMs, job.source.heading.aliveMs);
    const timer = setTimeout(
      () => {
        this.#orphanTimers.delete(timer);
        if (job.release !== undefined) job.revoke(failure('TIMEOUT', `the handler ran past its ${timeoutMs} ms`));
      },
      Math.min(timeoutMs, MAX_TIMER_MS),
    );
    this.#orphanTimers.add(timer);
  }
}
