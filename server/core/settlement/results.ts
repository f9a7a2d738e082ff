import type { Deadline, Deadlines } from '../../../sdk/base/deadlines.js';
import { fromSystemTime, toSystemTime } from '../../../sdk/base/time.js';
import { Span } from '../../../sdk/protocol/bytes.js';
import { decode } from '../../../sdk/protocol/decode.js';
import { failure, type Failure, ReflexError } from '../../../sdk/protocol/errors.js';
import { pack, unpack } from '../../../sdk/protocol/frames.js';
import { parseId } from '../../../sdk/protocol/ids.js';
import { Tag } from '../../../sdk/protocol/tags.js';
import type { JobResult, JobStatus } from '../../../sdk/protocol/types.js';
import { taskTime } from '../../base/clock.js';
import type { Committer, Contributor } from '../../store/committer.js';
import { type Change, replyKey } from '../../store/journal.js';
import { Attempt, type Copy, LiveLease } from '../model/copy.js';
import { groupOf } from '../model/forward.js';
import type { Lane } from '../model/lane.js';
import { type Message, NO_REPLY, sendIdOf } from '../model/message.js';
import type { Runtime } from '../model/runtime.js';
import type { DamagedRows } from '../persistence/damage.js';
import type { Lanes } from '../persistence/lanes.js';
import type { Capacity } from '../queues/capacity.js';
import { Waits } from './waits.js';

/** A result on disk. Its reply is a row of `bodies`, so that it need not stay in memory. */
export interface ResultRecord {
  namespace: string;
  user?: string;
  expiresAt: number;
  /** Of the reply. */
  size: number;
  /** The CRC-32 of the reply before any codec. It may be left out. */
  checksum?: number;
  error?: Failure;
}

interface Entry extends ResultRecord {
  id: string;
  /** Nobody is told of it before it is on disk, since after a crash the job would run again and might end otherwise. */
  saved: boolean;
  expiry: Deadline<Entry> | undefined;
  /** Only until it is on disk. */
  reply: Span | undefined;
}

type Owner = Pick<Lane, 'namespace' | 'user'>;

/** What a result is taken to cost beside its reply. */
const ENTRY_BYTES = 256;
const EXPIRY_RETRY_MS = 1000;
/** The `expiresAt` of the reply of a forwarded job whose other parts still run. */
const HELD = 0;

interface Deps extends Runtime {
  readonly capacity: Capacity;
  readonly committer: Committer;
  readonly damaged: DamagedRows;
  readonly lanes: Lanes;
}

/** How submitted jobs have ended. No job ends on disk without its result. */
export class Results implements Contributor {
  readonly #expiries: Deadlines<Entry>;
  readonly #byId = new Map<string, Entry>();
  /** By job. They are woken with its reply, if that is still in memory. */
  readonly #waits = new Waits<Span>();
  /** Those that the next commit is sure to take, as they have no reply to write. */
  #unsaved: Entry[] = [];
  #bytes = 0;

  constructor(readonly deps: Deps) {
    this.#expiries = deps.deadlines((entry) => this.#expire(entry));
  }

  /** Results are promised for their whole time, so at a limit it is new jobs that are refused. */
  refusal(): Failure | undefined {
    const { capacity, limits } = this.deps;
    if (this.#byId.size >= limits.results) return capacity.full('the store of results', 'results');
    return this.#bytes >= limits.resultBytes ? capacity.full('the store of results', 'resultBytes') : undefined;
  }

  /** Keeps the reply of a forwarded job until the rest of it has ended. */
  hold(message: Message, reply: Span): void {
    const id = sendIdOf(message);
    if (!this.#byId.has(id)) this.#save(id, message.route.lane, reply, HELD);
  }

  holds(message: Message): boolean {
    return this.#byId.get(sendIdOf(message))?.expiresAt === HELD;
  }

  end(message: Message, end: Failure | Span | undefined): void {
    const id = sendIdOf(message);
    const held = this.#byId.get(id);
    if (held !== undefined && held.expiresAt !== HELD) return;
    const expiresAt = taskTime() + (message.route.params.keepMs ?? this.deps.limits.resultMs);
    if (held !== undefined && end instanceof Span) return this.#write(held, expiresAt);
    if (held !== undefined) this.#delete(held);
    this.#save(id, message.route.lane, end ?? NO_REPLY, expiresAt);
  }

  /** The job runs again, or was never accepted. */
  forget(message: Message): void {
    const entry = this.#byId.get(sendIdOf(message));
    if (entry !== undefined) this.#delete(entry);
  }

  /** Throws NOT_FOUND for another user's job, as for one that is gone. */
  status(id: string, caller: Owner): JobStatus {
    const entry = this.#byId.get(id);
    if (entry !== undefined && entry.expiresAt !== HELD && isOwn(entry, caller)) {
      if (!entry.saved) return { state: 'running' };
      const expiresAt = Math.floor(toSystemTime(entry.expiresAt));
      return entry.error ? { state: 'failed', error: entry.error, expiresAt } : { state: 'done', expiresAt };
    }
    const open = this.#openCopyOf(id);
    if (open === undefined || !isOwn(open.message.route.lane, caller)) throw ReflexError.from(noSuchJob(id));
    const { state, attempts } = open;
    const progress = state instanceof LiveLease && state.progress ? decode(state.progress) : undefined;
    return { state: state instanceof Attempt ? 'running' : 'waiting', attempt: attempts + 1, progress };
  }

  /** The job's status with its reply, once it has ended, `timeoutMs` has passed or `signal` has aborted. */
  async read(id: string, caller: Owner, timeoutMs: number, signal: AbortSignal): Promise<JobResult> {
    const waits = this.status(id, caller).expiresAt === undefined && timeoutMs > 0;
    const fresh = waits ? await this.#waits.for(id, timeoutMs, signal) : undefined;
    const status = this.status(id, caller);
    if (status.state !== 'done' || this.#byId.get(id)!.size === 0) return status;
    const reply = fresh ?? (await this.#readReply(id));
    return { state: 'done', expiresAt: status.expiresAt, reply: decode(reply) };
  }

  async #readReply(id: string): Promise<Span> {
    const entry = this.#byId.get(id)!;
    const row = { key: replyKey(id), bytes: entry.size, checksum: entry.checksum };
    const [reply = noSuchJob(id)] = await this.deps.damaged.readBodies([row], () => this.#byId.get(id) === entry);
    if (reply instanceof Uint8Array) return Span.of(reply);
    throw ReflexError.from(reply);
  }

  contribute(): (error: Failure | undefined) => void {
    const entries = this.#unsaved;
    this.#unsaved = [];
    return (error) => {
      if (error !== undefined) return void (this.#unsaved = [...entries, ...this.#unsaved]);
      for (const entry of entries) this.#saved(entry);
    };
  }

  #saved(entry: Entry): void {
    const { reply } = entry;
    entry.reply = undefined;
    if (entry.expiresAt === HELD || this.#byId.get(entry.id) !== entry) return;
    entry.saved = true;
    this.#waits.wake(entry.id, reply);
  }

  restore(id: string, value: Uint8Array): void {
    const entry = this.#add(id, unpack(Span.of(value)) as ResultRecord);
    entry.saved = true;
    entry.expiresAt = fromSystemTime(entry.expiresAt);
    if (entry.expiresAt !== HELD) entry.expiry = this.#expiries.add(entry.expiresAt, entry);
  }

  /** One that runs, if any does. */
  #openCopyOf(id: string): Copy | undefined {
    const { origin, seq } = parseId(id);
    const message = this.deps.lanes.byOrigin.get(origin)?.find(seq);
    const copies = message?.route.submit ? groupOf(message).flatMap((one) => one.copies()) : [];
    return copies.find(({ state }) => state instanceof Attempt) ?? copies.find(({ settled }) => !settled);
  }

  /** A result outlasts the parts of its job, or the end of one of those would make a second result. */
  #expire(entry: Entry): void {
    if (entry.saved && this.#openCopyOf(entry.id) === undefined) this.#delete(entry);
    else entry.expiry = this.#expiries.add(taskTime() + EXPIRY_RETRY_MS, entry);
  }

  #save(id: string, { namespace, user }: Owner, end: Failure | Span, expiresAt: number): void {
    const reply = end instanceof Span && !isAbsent(end) ? end : undefined;
    const error = end instanceof Span ? undefined : end;
    const checksum = reply && this.deps.damaged.checksumOf(reply.toBytes());
    const entry = this.#add(id, { namespace, user, expiresAt, size: reply?.length ?? 0, checksum, error });
    entry.reply = reply;
    this.#write(entry, expiresAt);
  }

  #write(entry: Entry, expiresAt: number): void {
    const { committer } = this.deps;
    const { id, namespace, user, size, checksum, error, reply } = entry;
    const record: ResultRecord = { namespace, user, expiresAt: toSystemTime(expiresAt), size, checksum, error };
    const value = pack(record).toBytes();
    entry.expiresAt = expiresAt;
    entry.saved = false;
    if (expiresAt !== HELD) entry.expiry = this.#expiries.add(expiresAt, entry);
    if (reply === undefined) {
      committer.put('results', id, value);
      if (expiresAt !== HELD) this.#unsaved.push(entry);
      return;
    }
    const rows: Change[] = [
      { table: 'bodies', key: replyKey(id), value: reply.toBytes(), holdsBodies: true },
      { table: 'results', key: id, value },
    ];
    committer.putWhenRoom('results', id, {
      bytes: ENTRY_BYTES + size,
      rows: () => rows,
      onSaved: () => this.#saved(entry),
    });
  }

  #add(id: string, { namespace, user, expiresAt, size, checksum, error }: ResultRecord): Entry {
    if (typeof expiresAt !== 'number' || typeof size !== 'number') throw new Error('it is no result');
    const entry = {
      namespace,
      user,
      expiresAt,
      size,
      checksum,
      error,
      id,
      saved: false,
      expiry: undefined,
      reply: undefined,
    };
    this.#byId.set(id, entry);
    this.#bytes += ENTRY_BYTES + entry.size;
    return entry;
  }

  #delete(entry: Entry): void {
    this.#byId.delete(entry.id);
    this.#bytes -= ENTRY_BYTES + entry.size;
    this.#expiries.cancel(entry.expiry);
    this.deps.committer.put('results', entry.id, undefined);
    if (entry.size > 0) this.deps.committer.put('bodies', replyKey(entry.id), undefined);
  }
}

function noSuchJob(id: string): Failure {
  const causes = 'It was not made by submit(), belongs to another user, or its result has expired.';
  return failure('NOT_FOUND', `there is no job ${JSON.stringify(id)}. ${causes}`);
}

function isOwn(owner: Partial<Owner>, { namespace, user }: Owner): boolean {
  return owner.namespace === namespace && owner.user === user;
}

function isAbsent({ length, chunk, start }: Span): boolean {
  return length === 1 && chunk.bytes[start] === Tag.Absent;
}
