import { clockLead, now } from '../../../sdk/base/time.js';
import { Span } from '../../../sdk/protocol/bytes.js';
import { decode } from '../../../sdk/protocol/decode.js';
import { failure, type Failure, ReflexError } from '../../../sdk/protocol/errors.js';
import { parseId } from '../../../sdk/protocol/ids.js';
import type { FollowedResult, Job, ResultParams } from '../../../sdk/protocol/jobs.js';
import { Tag } from '../../../sdk/protocol/tags.js';
import type { JobResult, JobStatus } from '../../../sdk/protocol/types.js';
import { batched } from '../../base/batched.js';
import { taskTime } from '../../base/clock.js';
import type { Committer, Contributor } from '../../store/committer.js';
import { type Change, replyKey } from '../../store/journal.js';
import { Attempt, Copy } from '../model/copy.js';
import { groupOf } from '../model/forward.js';
import { type Message, NO_REPLY, sendIdOf } from '../model/message.js';
import { type Reach, reaches } from '../model/reach.js';
import type { Runtime } from '../model/runtime.js';
import { stepKeyOf } from '../model/step.js';
import type { BodiesRow, DamagedRows } from '../persistence/damage.js';
import type { Lanes } from '../persistence/lanes.js';
import type { Capacity } from '../queues/capacity.js';
import type { Idempotency } from './idempotency.js';
import { ExpiryIndex } from './results/expiry-index.js';
import { openIndex } from './results/open-index.js';
import { ProgressLog } from './results/progress.js';
import { HELD, type Hidden, type Result } from './results/result.js';
import { ResultRows } from './results/rows.js';
import { Sweeper } from './results/sweeper.js';
import { jobOfEnded, jobOfOpen, openCopyOf, statusOfEnded, statusOfOpen } from './results/views.js';
import { Waits } from './results/waits.js';

type Caller = Reach & Pick<ResultParams, 'stepKey'>;

/** A result that is on disk, with its reply if that is in memory too. */
interface Ended {
  result: Result;
  reply: Span | undefined;
}

/** `saving`: it has ended, and its result is not on disk yet. */
type Found = Ended | Copy | 'saving';

const RECALL_JOBS = 1000;

interface Deps extends Runtime {
  readonly capacity: Capacity;
  readonly committer: Committer;
  readonly damaged: DamagedRows;
  readonly idempotency: Idempotency;
  readonly lanes: Lanes;
  readonly pageIn: { mayHave(id: string): boolean; withMessage<T>(id: string, use: () => Promise<T>): Promise<T> };
}

/** How submitted jobs have ended. No job ends on disk without its result, and its first end counts. */
export class Results implements Contributor {
  readonly #index: ExpiryIndex;
  readonly #rows: ResultRows;
  readonly #sweeper: Sweeper;
  readonly #waits = new Waits<Ended>();
  /** Those that progress ends too. */
  readonly #followers = new Waits<Ended>();
  readonly #progress = new ProgressLog();
  /** The results of messages that may end again, so that no end needs a read to tell whether it is the first. */
  readonly #pinned = new WeakMap<Message, Result>();
  // In batches, or a client that collects many results would take all the connections to the database.
  readonly #readResult = batched((ids: string[]) => this.#rows.read(ids));
  readonly #readReplyRow = batched((results: Result[]) =>
    this.deps.damaged.readBodies(results.map(replyRowOf), ({ result }) => this.#isKept(result)),
  );

  constructor(readonly deps: Deps) {
    this.#index = new ExpiryIndex(deps, (dueAt) => this.#sweeper.schedule(dueAt));
    this.#rows = new ResultRows(deps, this.#index, (result, reply) => {
      if (result.expiresAt === HELD) return;
      this.#waits.wake(result.id, { result, reply });
      this.#followers.wake(result.id, { result, reply });
    });
    this.#sweeper = new Sweeper(deps, this.#rows, (id, result) => this.#release(id, result));
  }

  /** Comes before the committer starts, and after all else has been read, since it may write. */
  async open(): Promise<void> {
    await openIndex(this.deps, this.#index);
    this.#sweeper.schedule(await this.#index.firstDueAt());
  }

  /** For the messages of a recovery, before they can end: a job's result may have reached the disk before its end. */
  async recall(messages: readonly Message[]): Promise<void> {
    const jobs = messages.filter(({ route }) => route.submit);
    for (let start = 0; start < jobs.length; start += RECALL_JOBS) {
      const slice = jobs.slice(start, start + RECALL_JOBS);
      const results = await this.#rows.read(slice.map(sendIdOf));
      for (const [at, result] of results.entries()) if (result !== undefined) this.#pinned.set(slice[at]!, result);
    }
  }

  /** Whether a job that is still open has its result already. */
  hasEnded(message: Message): boolean {
    return this.#pinned.has(message);
  }

  /** Results are promised for their whole time, so at a limit it is new jobs that are refused. */
  refusal(): Failure | undefined {
    const { capacity, limits } = this.deps;
    const { totals } = this.#index;
    const { pending } = this.#rows;
    if (totals.count + pending.count >= limits.results) return capacity.full('the store of results', 'results');
    if (totals.bytes + pending.bytes >= limits.resultBytes) return capacity.full('the store of results', 'resultBytes');
    // A transient job needs no room until it ends.
    return capacity.diskRoom > 0
      ? undefined
      : failure('STORE_FAILED', "the server's disk has no room for more results");
  }

  /** Keeps the reply of a forwarded job until the rest of it has ended. */
  hold(message: Message, reply: Span): void {
    if (!this.#pinned.has(message)) this.#save(message, this.#resultOf(message, reply, HELD), reply);
  }

  holds(message: Message): boolean {
    return this.#pinned.get(message)?.expiresAt === HELD;
  }

  end(message: Message, end: Failure | Span = NO_REPLY, hidden?: Hidden): void {
    const id = sendIdOf(message);
    const held = this.#pinned.get(message) ?? this.#rows.peek(id);
    if (held !== undefined && held.expiresAt !== HELD) return;
    const expiresAt = taskTime() + (message.route.params.keepMs ?? this.deps.limits.resultMs);
    if (held !== undefined && end instanceof Span)
      return this.#save(
        message,
        { ...held, expiresAt, endedAt: Math.floor(taskTime() - clockLead()), saved: false },
        held.saved ? undefined : this.#rows.peekReply(id),
      );
    if (held !== undefined) this.#rows.delete(id);
    this.#save(message, this.#resultOf(message, end, expiresAt, hidden), end instanceof Span ? end : undefined);
  }

  /** The job runs again. What it had counts against the limits until it would have expired. */
  forget(message: Message): void {
    this.#unpin(message);
    this.#rows.delete(sendIdOf(message));
  }

  /** Whether the job can be answered for without a read. */
  knows(id: string): boolean {
    return this.#rows.peek(id) !== undefined || this.#openCopyOf(id) !== undefined;
  }

  /** Returns the serial of the update. */
  progressed(message: Message, value: Span): number {
    const id = sendIdOf(message);
    this.#followers.wake(id, undefined);
    return this.#progress.add(id, value);
  }

  /** Rejects with NOT_FOUND for a job that is out of the caller's reach, as for one that is gone. */
  async status(id: string, caller: Caller): Promise<JobStatus> {
    return statusOf((await this.#find(id, caller)) ?? raiseNoSuchJob(id));
  }

  async job(id: string, caller: Caller): Promise<Job | undefined> {
    let found = await this.#find(id, caller);
    if (found === 'saving') found = await this.saved().then(() => this.#find(id, caller));
    if (found === undefined || found === 'saving') return undefined;
    return found instanceof Copy ? jobOfOpen(found) : jobOfEnded(found.result, caller.all === true);
  }

  /** Those of the jobs that have a result which may be shown. */
  async kept(ids: readonly string[]): Promise<Result[]> {
    return (await this.#rows.read(ids)).filter((result): result is Result => isShown(result) && this.#isKept(result!));
  }

  /** Resolves once the results so far are on disk, as far as the store takes them. */
  async saved(): Promise<void> {
    if (this.#rows.pending.count > 0) await this.deps.committer.flush();
  }

  /** The job's status with its reply, once it has ended, `timeoutMs` has passed or `signal` has aborted. */
  async read({ id, timeoutMs = 0, seen }: ResultParams, caller: Caller, signal: AbortSignal): Promise<FollowedResult> {
    let found = (await this.#find(id, caller)) ?? raiseNoSuchJob(id);
    const since = seen === undefined ? undefined : this.#progress.follow(id, seen, this.#openCopyOf(id));
    const news = () => (since === undefined ? undefined : this.#progress.since(id, since, this.#openCopyOf(id)));
    if (!isEnded(found) && timeoutMs > 0) {
      // It may have been saved while `#find` resolved.
      const isOver = isShown(this.#rows.peek(id)) || signal.aborted || news()?.updates.length;
      const waits = since === undefined ? this.#waits : this.#followers;
      const ended = isOver ? undefined : await waits.for(id, timeoutMs, signal);
      found = ended ?? (await this.#find(id, caller)) ?? raiseNoSuchJob(id);
    }
    const answer: JobResult = statusOf(found);
    if (isEnded(found) && found.result.size > 0)
      answer.reply = decode(found.reply ?? (await this.#readReply(found.result)));
    return since === undefined ? answer : { ...answer, ...news() };
  }

  contribute(batch: Change[]): (error: Failure | undefined) => void {
    return this.#rows.contribute(batch);
  }

  async #find(id: string, caller: Caller): Promise<Found | undefined> {
    const { pageIn } = this.deps;
    if (this.knows(id)) return this.#stateOf(id, caller, undefined);
    const stored = await this.#readResult(id);
    if (stored !== undefined || !pageIn.mayHave(id)) return this.#stateOf(id, caller, stored);
    // It may have run and ended while its page was looked for.
    const look = async () => this.#stateOf(id, caller, this.knows(id) ? undefined : await this.#readResult(id));
    return pageIn.withMessage(id, look);
  }

  #stateOf(id: string, caller: Caller, stored: Result | undefined): Found | undefined {
    const open = this.#openCopyOf(id);
    const result = this.#rows.peek(id) ?? (open === undefined ? stored : this.#pinned.get(open.message));
    if (result !== undefined && result.expiresAt !== HELD && mayRead(caller, result, result.step)) {
      if (!result.saved) return 'saving';
      if (this.#isKept(result)) return { result, reply: this.#rows.peekReply(id) };
    }
    return open && mayRead(caller, open.message.route.lane, open.message.details?.step) ? open : undefined;
  }

  async #readReply(result: Result): Promise<Span> {
    const reply = (await this.#readReplyRow(result)) ?? noSuchJob(result.id);
    if (reply instanceof Uint8Array) return Span.of(reply);
    throw ReflexError.from(reply);
  }

  #openCopyOf(id: string): Copy | undefined {
    const message = this.#messageOf(id);
    return message?.route.submit ? openCopyOf(message) : undefined;
  }

  #messageOf(id: string): Message | undefined {
    const { origin, seq } = parseId(id);
    return this.deps.lanes.byOrigin.get(origin)?.find(seq);
  }

  /** A result outlasts the parts of its job, or the end of one of those would make a second result. */
  #isKept(result: Result): boolean {
    return result.expiresAt > now() || this.#openCopyOf(result.id) !== undefined || this.#hasParent(result);
  }

  #hasParent({ id, namespace, step }: Result): boolean {
    return step !== undefined && this.deps.idempotency.find(stepKeyOf(namespace, step))?.sent.id === id;
  }

  #release(id: string, result: Result | undefined): boolean {
    if (this.#openCopyOf(id) !== undefined || (result !== undefined && this.#hasParent(result))) return false;
    const message = this.#messageOf(id);
    if (message !== undefined) this.#unpin(message);
    return true;
  }

  #unpin(message: Message): void {
    for (const one of groupOf(message)) this.#pinned.delete(one);
  }

  #resultOf(message: Message, end: Failure | Span, expiresAt: number, hidden?: Hidden): Result {
    const { route, copy } = message;
    const reply = end instanceof Span && !isAbsent(end) ? end : undefined;
    const error = end instanceof Span ? undefined : end;
    // An attempt that fails has been counted, and one that succeeds or is cancelled has not.
    const isUncounted = error === undefined || (error.code === 'CLEARED' && copy?.state instanceof Attempt);
    const lead = clockLead();
    return {
      id: sendIdOf(message),
      namespace: route.lane.namespace,
      user: route.lane.user,
      expiresAt,
      size: reply?.length ?? 0,
      checksum: reply && this.deps.damaged.checksumOf(reply.toBytes()),
      error,
      hidden: error && hidden,
      job: (route.job ??= { to: route.params.to, event: route.event, from: route.from }),
      attempts: (copy?.attempts ?? 0) + Number(isUncounted),
      acceptedAt: Math.floor(message.acceptedAt - lead),
      endedAt: Math.floor(taskTime() - lead),
      step: message.details?.step,
      saved: false,
    };
  }

  #save(message: Message, result: Result, reply: Span | undefined): void {
    const mayEndAgain = message.open > 0 || message.details?.forward !== undefined;
    if (mayEndAgain) for (const one of groupOf(message)) this.#pinned.set(one, result);
    this.#rows.put(result, result.size > 0 ? reply : undefined);
  }
}

function replyRowOf(result: Result): BodiesRow & { result: Result } {
  return { key: replyKey(result.id), bytes: result.size, checksum: result.checksum, result };
}

function noSuchJob(id: string): Failure {
  const causes = 'It was not made by submit(), belongs to another user, or its result has expired.';
  return failure('NOT_FOUND', `there is no job ${JSON.stringify(id)}. ${causes}`);
}

function isShown(result: Result | undefined): boolean {
  return result !== undefined && result.saved && result.expiresAt !== HELD;
}

function raiseNoSuchJob(id: string): never {
  throw ReflexError.from(noSuchJob(id));
}

function isEnded(found: Found): found is Ended {
  return found !== 'saving' && 'result' in found;
}

function statusOf(found: Found): JobStatus {
  if (found === 'saving') return { state: 'running' };
  return isEnded(found) ? statusOfEnded(found.result) : statusOfOpen(found);
}

function mayRead(caller: Caller, owner: Pick<Result, 'namespace' | 'user'>, step: Result['step']): boolean {
  if (reaches(caller, owner)) return true;
  return step !== undefined && step.key === caller.stepKey && owner.namespace === caller.namespace;
}

function isAbsent({ length, chunk, start }: Span): boolean {
  return length === 1 && chunk.bytes[start] === Tag.Absent;
}
