import { now, toSystemTime } from '../../../sdk/base/time.js';
import { Span } from '../../../sdk/protocol/bytes.js';
import { decode } from '../../../sdk/protocol/decode.js';
import { failure, type Failure, ReflexError } from '../../../sdk/protocol/errors.js';
import { parseId } from '../../../sdk/protocol/ids.js';
import { Tag } from '../../../sdk/protocol/tags.js';
import type { JobResult, JobStatus } from '../../../sdk/protocol/types.js';
import { batched } from '../../base/batched.js';
import { taskTime } from '../../base/clock.js';
import type { Committer, Contributor } from '../../store/committer.js';
import { type Change, replyKey } from '../../store/journal.js';
import { Attempt, type Copy, LiveLease } from '../model/copy.js';
import { groupOf } from '../model/forward.js';
import type { Lane } from '../model/lane.js';
import { type Message, NO_REPLY, sendIdOf } from '../model/message.js';
import type { Runtime } from '../model/runtime.js';
import type { BodiesRow, DamagedRows } from '../persistence/damage.js';
import type { Lanes } from '../persistence/lanes.js';
import type { Capacity } from '../queues/capacity.js';
import { ExpiryIndex } from './results/expiry-index.js';
import { openIndex } from './results/open-index.js';
import { HELD, type Result } from './results/result.js';
import { ResultRows } from './results/rows.js';
import { Sweeper } from './results/sweeper.js';
import { Waits } from './results/waits.js';

type Owner = Pick<Lane, 'namespace' | 'user'>;

/** A result that is on disk, with its reply if that is in memory too. */
interface Ended {
  result: Result;
  reply: Span | undefined;
}

const RECALL_JOBS = 1000;

interface Deps extends Runtime {
  readonly capacity: Capacity;
  readonly committer: Committer;
  readonly damaged: DamagedRows;
  readonly lanes: Lanes;
  readonly pageIn: { mayHave(id: string): boolean; withMessage<T>(id: string, use: () => Promise<T>): Promise<T> };
}

/** How submitted jobs have ended. No job ends on disk without its result, and its first end counts. */
export class Results implements Contributor {
  readonly #index: ExpiryIndex;
  readonly #rows: ResultRows;
  readonly #sweeper: Sweeper;
  readonly #waits = new Waits<Ended>();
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
      if (result.expiresAt !== HELD) this.#waits.wake(result.id, { result, reply });
    });
    this.#sweeper = new Sweeper(deps, this.#rows, (id) => this.#release(id));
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

  end(message: Message, end: Failure | Span = NO_REPLY): void {
    const id = sendIdOf(message);
    const held = this.#pinned.get(message) ?? this.#rows.peek(id);
    if (held !== undefined && held.expiresAt !== HELD) return;
    const expiresAt = taskTime() + (message.route.params.keepMs ?? this.deps.limits.resultMs);
    if (held !== undefined && end instanceof Span)
      return this.#save(
        message,
        { ...held, expiresAt, saved: false },
        held.saved ? undefined : this.#rows.peekReply(id),
      );
    if (held !== undefined) this.#rows.delete(id);
    this.#save(message, this.#resultOf(message, end, expiresAt), end instanceof Span ? end : undefined);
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

  /** Rejects with NOT_FOUND for another user's job, as for one that is gone. */
  async status(id: string, caller: Owner): Promise<JobStatus> {
    const found = await this.#find(id, caller);
    return 'result' in found ? statusOfEnded(found.result) : found;
  }

  /** The job's status with its reply, once it has ended, `timeoutMs` has passed or `signal` has aborted. */
  async read(id: string, caller: Owner, timeoutMs: number, signal: AbortSignal): Promise<JobResult> {
    let found = await this.#find(id, caller);
    if (!('result' in found) && timeoutMs > 0) {
      // It may have been saved while `#find` resolved.
      const hasEnded = isShown(this.#rows.peek(id));
      const ended = hasEnded || signal.aborted ? undefined : await this.#waits.for(id, timeoutMs, signal);
      found = ended ?? (await this.#find(id, caller));
    }
    if (!('result' in found)) return found;
    const status = statusOfEnded(found.result);
    if (found.result.size === 0) return status;
    const reply = found.reply ?? (await this.#readReply(found.result));
    return { state: 'done', expiresAt: status.expiresAt, reply: decode(reply) };
  }

  contribute(batch: Change[]): (error: Failure | undefined) => void {
    return this.#rows.contribute(batch);
  }

  async #find(id: string, caller: Owner): Promise<Ended | JobStatus> {
    const { pageIn } = this.deps;
    if (this.knows(id)) return this.#stateOf(id, caller, undefined);
    const stored = await this.#readResult(id);
    if (stored !== undefined || !pageIn.mayHave(id)) return this.#stateOf(id, caller, stored);
    // It may have run and ended while its page was looked for.
    const look = async () => this.#stateOf(id, caller, this.knows(id) ? undefined : await this.#readResult(id));
    return pageIn.withMessage(id, look);
  }

  #stateOf(id: string, caller: Owner, stored: Result | undefined): Ended | JobStatus {
    const open = this.#openCopyOf(id);
    const result = this.#rows.peek(id) ?? (open === undefined ? stored : this.#pinned.get(open.message));
    if (result !== undefined && result.expiresAt !== HELD && isOwn(result, caller)) {
      if (!result.saved) return { state: 'running' };
      if (this.#isKept(result)) return { result, reply: this.#rows.peekReply(id) };
    }
    if (open === undefined || !isOwn(open.message.route.lane, caller)) throw ReflexError.from(noSuchJob(id));
    return statusOfOpen(open);
  }

  async #readReply(result: Result): Promise<Span> {
    const reply = (await this.#readReplyRow(result)) ?? noSuchJob(result.id);
    if (reply instanceof Uint8Array) return Span.of(reply);
    throw ReflexError.from(reply);
  }

  /** One that runs, if any does. */
  #openCopyOf(id: string): Copy | undefined {
    const message = this.#messageOf(id);
    const copies = message?.route.submit ? groupOf(message).flatMap((one) => one.copies()) : [];
    return copies.find(({ state }) => state instanceof Attempt) ?? copies.find(({ settled }) => !settled);
  }

  #messageOf(id: string): Message | undefined {
    const { origin, seq } = parseId(id);
    return this.deps.lanes.byOrigin.get(origin)?.find(seq);
  }

  /** A result outlasts the parts of its job, or the end of one of those would make a second result. */
  #isKept({ id, expiresAt }: Result): boolean {
    return expiresAt > now() || this.#openCopyOf(id) !== undefined;
  }

  #release(id: string): boolean {
    if (this.#openCopyOf(id) !== undefined) return false;
    const message = this.#messageOf(id);
    if (message !== undefined) this.#unpin(message);
    return true;
  }

  #unpin(message: Message): void {
    for (const one of groupOf(message)) this.#pinned.delete(one);
  }

  #resultOf(message: Message, end: Failure | Span, expiresAt: number): Result {
    const { namespace, user } = message.route.lane;
    const reply = end instanceof Span && !isAbsent(end) ? end : undefined;
    const error = end instanceof Span ? undefined : end;
    const checksum = reply && this.deps.damaged.checksumOf(reply.toBytes());
    return {
      id: sendIdOf(message),
      namespace,
      user,
      expiresAt,
      size: reply?.length ?? 0,
      checksum,
      error,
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

function statusOfEnded({ error, expiresAt: time }: Result): JobStatus {
  const expiresAt = Math.floor(toSystemTime(time));
  return error ? { state: 'failed', error, expiresAt } : { state: 'done', expiresAt };
}

function statusOfOpen({ state, attempts }: Copy): JobStatus {
  const progress = state instanceof LiveLease && state.progress ? decode(state.progress) : undefined;
  return { state: state instanceof Attempt ? 'running' : 'waiting', attempt: attempts + 1, progress };
}

function noSuchJob(id: string): Failure {
  const causes = 'It was not made by submit(), belongs to another user, or its result has expired.';
  return failure('NOT_FOUND', `there is no job ${JSON.stringify(id)}. ${causes}`);
}

function isShown(result: Result | undefined): boolean {
  return result !== undefined && result.saved && result.expiresAt !== HELD;
}

function isOwn(owner: Partial<Owner>, { namespace, user }: Owner): boolean {
  return owner.namespace === namespace && owner.user === user;
}

function isAbsent({ length, chunk, start }: Span): boolean {
  return length === 1 && chunk.bytes[start] === Tag.Absent;
}
