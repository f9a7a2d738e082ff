import { Chunk, detach, Span } from '../../../sdk/protocol/bytes.js';
import type { Failure } from '../../../sdk/protocol/errors.js';
import { pack } from '../../../sdk/protocol/frames.js';
import type { Committer, Contributor } from '../../store/committer.js';
import { BATCH_BYTES, type Change } from '../../store/journal.js';
import { type Message, sendIdOf } from '../model/message.js';
import type { Runtime } from '../model/runtime.js';
import { OVERHEAD_BYTES, Segment, segmentKey } from '../model/segment.js';
import type { BodyCache } from './body-cache.js';
import type { DamagedRows } from './damage.js';
import { envelopesRecord, joined } from './records.js';
import { WaitingSegments } from './waiting-segments.js';

const COMPACTIONS_PER_SWEEP = 64;
/** The least that changing a row costs on disk. */
const PAGE_BYTES = 4096;
/** A broadcast's copy is small on disk, but takes as long to encode as this many bytes of other envelopes. */
const COPY_BYTES = 128;

/** Where a message was before compaction moved it. */
type Move = [message: Message, from: Segment, offset: number];

/** Groups of messages with their bodies, and the new segments that they have been moved to. */
interface Regrouping {
  groups: [Message, Span][][];
  targets: Segment[];
}

interface Deps extends Runtime {
  readonly committer: Committer;
  readonly damaged: DamagedRows;
  readonly memory: { readonly cache: BodyCache };
}

/** Keeps stored mail in the journal. A row for each message would cost several times the rest of its handling. */
export class Segments implements Contributor {
  /** Whether the store could not be reached for the last read. */
  readsFail = false;
  #lastKey = 0;
  #open: Segment | undefined;
  #openDeferrable: Segment | undefined;
  #dirty: Segment[] = [];
  /** How much of the envelopes on disk one commit rewrites. It shrinks until they fit on a disk that is nearly full. */
  #rewriteBytes = BATCH_BYTES;
  /** Jobs that have ended, and stay in their rows until their results are written. */
  readonly #unsavedJobs = new Map<Message, Segment>();
  /** What the next commit is to move. */
  readonly #regroupings: Regrouping[] = [];
  /** Mostly ended, so that they pin more disk than they use. Marked in one sweep and compacted in the next. */
  readonly #sparse = new Map<Segment, 'new' | 'old'>();
  readonly cache = this.deps.memory.cache;
  readonly waiting = new WaitingSegments();

  constructor(readonly deps: Deps) {}

  get hasMore(): boolean {
    return this.#dirty.length > 0;
  }

  add(message: Message): void {
    if (!message.route.stored) return this.#addDeadLetter(message);
    this.#open = this.#append(this.#open, message, message.body!);
    this.deps.committer.incomingBytes += message.size + (message.details?.headers?.length ?? 0) + OVERHEAD_BYTES;
    this.touch(message);
  }

  #addDeadLetter(message: Message): void {
    const segment = (this.#openDeferrable = this.#append(this.#openDeferrable, message, message.body!));
    segment.deferrable = true;
    this.deps.committer.putWhenRoom('bodies', segment.key, {
      bytes: segment.bytes + segment.messages.length * OVERHEAD_BYTES,
      rows: () => {
        if (this.#openDeferrable === segment) this.#openDeferrable = undefined;
        segment.dirty = false;
        return this.#rowsOf(segment, segment.live);
      },
      onSaved: () => this.#stopDeferring(segment, segment.dirty),
    });
  }

  #stopDeferring(segment: Segment, changed: boolean): void {
    if (this.#openDeferrable === segment) this.#openDeferrable = undefined;
    segment.unwritten = undefined;
    segment.deferrable = segment.dirty = false;
    if (changed && this.#markDirty(segment)) this.deps.committer.request();
  }

  /** Returns the segment that took it: `open` if that has room, or else a new one. */
  #append(open: Segment | undefined, message: Message, body: Span): Segment {
    const segment = open?.hasRoomFor(message) ? open : new Segment(this.newKey());
    segment.adopt(message, segment.bytes);
    (segment.unwritten ??= []).push(body);
    segment.bytes += message.size;
    segment.copies += message.kept;
    return segment;
  }

  newKey(): string {
    return segmentKey(++this.#lastKey);
  }

  /** Keeps a key that is on disk from being given to a new segment. */
  reserve(key: number): void {
    // A damaged key may be anything.
    if (Number.isSafeInteger(key * 2)) this.#lastKey = Math.max(this.#lastKey, key);
  }

  /** The envelopes of a settled segment become a page. Its bodies stay where they are. */
  pageOut(segment: Segment): void {
    for (const message of segment.messages) message.segment = undefined;
    Object.assign(segment, { isPaged: true, liveBytes: 0 });
    this.#sparse.delete(segment);
    this.waiting.delete(segment);
    this.cache.noteEnded();
    this.deps.committer.put('envelopes', segment.key, undefined);
  }

  /** Has the next commit write the message's state as it is then. */
  touch({ segment }: Message): void {
    if (segment !== undefined && this.#markDirty(segment)) this.deps.committer.request();
  }

  /** Returns whether it was clean. */
  #markDirty(segment: Segment): boolean {
    if (segment.dirty || segment.isPaged) return false;
    if (!segment.deferrable) this.#dirty.push(segment);
    return (segment.dirty = true);
  }

  remove(message: Message): void {
    const { segment } = message;
    if (segment === undefined) return;
    this.touch(message);
    segment.liveBytes -= message.size;
    message.segment = undefined;
    this.cache.noteEnded();
    if (!segment.deferrable || segment.live.length > 0) return;
    this.deps.committer.cancel('bodies', segment.key);
    this.#stopDeferring(segment, true);
  }

  /** The bodies of `messages`, each in its place. One that is damaged, or has ended meanwhile, has none. */
  async read(messages: readonly Message[]): Promise<(Span | undefined)[]> {
    return (await this.#read(messages)).map((body) => (body instanceof Span ? body : undefined));
  }

  async #read(messages: readonly Message[]): Promise<(Span | Failure | undefined)[]> {
    const places = messages.map(({ segment, offset, body }) => ({ segment, offset, body }));
    const wanted = new Set<Segment>();
    for (const { segment, body } of places) if (body === undefined && segment !== undefined) wanted.add(segment);
    const segments = [...wanted];
    const chunks = new Map<Segment, Chunk | Failure | undefined>();
    for (const segment of segments) if (segment.unwritten) chunks.set(segment, new Chunk(joined(segment.unwritten)));
    const onDisk = segments.filter((segment) => !chunks.has(segment));
    const rows = await this.deps.damaged
      .readBodies(onDisk, (segment) => !this.deps.stopped && segment.live.length > 0)
      .catch((error: unknown) => {
        this.readsFail = true;
        throw error;
      });
    if (rows.length > 0) this.readsFail = false;
    for (const [index, row] of rows.entries())
      chunks.set(onDisk[index]!, row instanceof Uint8Array ? new Chunk(row) : row);
    // The row of one that has been moved meanwhile may be gone.
    const wasMoved = ({ segment, body }: (typeof places)[number], index: number) =>
      body === undefined && segment !== undefined && (messages[index]!.segment ?? segment) !== segment;
    if (places.some((place, index) => wasMoved(place, index) && !(chunks.get(place.segment!) instanceof Chunk)))
      return this.#read(messages);
    return places.map(({ segment, offset, body }, index) => {
      const message = messages[index]!;
      if (body !== undefined || segment === undefined) return body;
      const chunk = chunks.get(segment);
      if (chunk instanceof Chunk) return new Span(chunk, offset, offset + message.size);
      return message.segment === segment ? chunk : undefined;
    });
  }

  /** Brings the bodies of `messages` back into memory. Resolves to those that are damaged. */
  async load(messages: readonly Message[]): Promise<[Message, Failure][]> {
    const read = await this.#read(messages);
    const damaged: [Message, Failure][] = [];
    const used = new Map<Chunk, number>();
    for (const [at, body] of read.entries()) {
      if (body instanceof Span) used.set(body.chunk, (used.get(body.chunk) ?? 0) + body.length);
      else if (body !== undefined) damaged.push([messages[at]!, body]);
    }
    // Last to first, so that the one needed first is the last to be evicted.
    for (let index = messages.length - 1; index >= 0; index--) {
      const message = messages[index]!;
      const body = read[index];
      if (!(body instanceof Span) || message.body !== undefined || message.kept === 0) continue;
      // Copied, if it would keep a row of mostly other mail alive.
      this.cache.keep(message, used.get(body.chunk)! * 2 < body.chunk.bytes.length ? detach(body) : body);
    }
    return damaged;
  }

  contribute(batch: Change[]): (error: Failure | undefined) => void {
    const moves = this.#move();
    for (const [job, segment] of this.#unsavedJobs) {
      if (this.#awaitsResult(job)) continue;
      this.#unsavedJobs.delete(job);
      this.#markDirty(segment);
    }
    const written: [segment: Segment, kept: Message[]][] = [];
    let rewritten = 0;
    this.#open = undefined;
    for (const segment of this.#dirty.splice(0)) {
      // Both ends of a move go in one commit.
      if (rewritten >= this.#rewriteBytes && !segment.unwritten && moves.length === 0) {
        this.#dirty.push(segment);
        continue;
      }
      const kept = this.#keptIn(segment);
      const rows = this.#rowsOf(segment, kept);
      if (!segment.unwritten)
        rewritten += Math.max(PAGE_BYTES, rows[0]!.value?.length ?? 0, furtherCopiesOf(kept) * COPY_BYTES);
      segment.dirty = false;
      batch.push(...rows);
      written.push([segment, kept]);
    }
    return (error) => {
      if (error === undefined) return this.#saved(written);
      if (rewritten > 0 && !this.deps.committer.withoutBodies) this.#rewriteBytes = rewritten / 2;
      for (const move of moves) moveBack(move);
      for (const [segment] of written) {
        // The sends in a new segment are refused. Left dirty but unlisted, it is never offered again.
        if (segment.unwritten) segment.dirty = true;
        else this.#markDirty(segment);
      }
      const dropped = new Set(written.flatMap(([segment]) => (segment.unwritten ? [segment] : [])));
      this.#dirty = this.#dirty.filter((segment) => !dropped.has(segment));
    };
  }

  #saved(written: [Segment, Message[]][]): void {
    if (written.length > 0) this.#rewriteBytes = Math.min(BATCH_BYTES, this.#rewriteBytes * 2);
    for (const [segment, kept] of written) {
      segment.unwritten = undefined;
      segment.messages = kept;
      if (kept.length === 0) this.waiting.delete(segment);
      if (segment.liveBytes === 0) this.#sparse.delete(segment);
      else this.noteIfSparse(segment);
    }
  }

  #keptIn(segment: Segment): Message[] {
    if (!this.deps.committer.defersAny) return segment.live;
    return segment.messages.filter((message) => {
      if (message.segment !== undefined || !this.#awaitsResult(message)) return message.segment === segment;
      this.#unsavedJobs.set(message, segment);
      return true;
    });
  }

  #awaitsResult(message: Message): boolean {
    return message.route.submit && this.deps.committer.defers('results', sendIdOf(message));
  }

  /** Its envelopes, and its bodies if they are to be written or deleted. */
  #rowsOf(segment: Segment, kept: Message[]): Change[] {
    const { key } = segment;
    if (kept.length === 0) return (['envelopes', 'bodies'] as const).map((table) => ({ table, key }));
    const bodies = segment.unwritten && joined(segment.unwritten);
    if (bodies) segment.checksum = this.deps.damaged.checksumOf(bodies);
    const envelopes: Change = { table: 'envelopes', key, value: pack(envelopesRecord(segment, kept)).toBytes() };
    return bodies ? [envelopes, { table: 'bodies', key, value: bodies, holdsBodies: true }] : [envelopes];
  }

  noteIfSparse(segment: Segment): void {
    if (segment.liveBytes * 2 < segment.bytes && segment.bytes > 4096 && !this.#sparse.has(segment))
      this.#sparse.set(segment, 'new');
  }

  /** Moves the stragglers of sparse segments into fresh ones. */
  async compact(): Promise<void> {
    const due = [...this.#sparse]
      .filter(([{ key }, age]) => age === 'old' && !this.deps.damaged.has('bodies', key))
      .slice(0, COMPACTIONS_PER_SWEEP);
    for (const segment of this.#sparse.keys()) this.#sparse.set(segment, 'old');
    if (due.length > 0) await this.regroup([due.flatMap(([segment]) => segment.live)]);
  }

  /** Moves each group into segments of its own, if the store has room now. Resolves to those, once they are on disk. */
  async regroup(groups: Message[][]): Promise<Segment[]> {
    const bodies = await this.read(groups.flat());
    let at = 0;
    const withBody = (message: Message): [Message, Span][] => {
      const body = bodies[at++];
      return body === undefined ? [] : [[message, body]];
    };
    const regrouping: Regrouping = { groups: groups.map((group) => group.flatMap(withBody)), targets: [] };
    this.#regroupings.push(regrouping);
    await this.deps.committer.flush();
    const written = regrouping.targets.filter(({ unwritten }) => unwritten === undefined);
    for (const segment of written) this.waiting.add(segment);
    return written;
  }

  #move(): Move[] {
    const regroupings = this.#regroupings.splice(0);
    const { withoutBodies, problem } = this.deps.committer;
    if (withoutBodies || problem !== undefined || this.#dirty.length * PAGE_BYTES > this.#rewriteBytes) return [];
    const moves: Move[] = [];
    for (const { groups, targets } of regroupings) {
      for (const group of groups) {
        let target: Segment | undefined;
        for (const [message, body] of group) {
          const { segment: from, offset } = message;
          if (from === undefined || from.unwritten) continue;
          from.liveBytes -= message.size;
          target = this.#append(target, message, body);
          this.#markDirty(from);
          if (this.#markDirty(target)) targets.push(target);
          moves.push([message, from, offset]);
        }
      }
    }
    return moves;
  }
}

function furtherCopiesOf(messages: Message[]): number {
  return messages.reduce((sum, { kept }) => sum + kept - 1, 0);
}

function moveBack([message, from, offset]: Move): void {
  message.offset = offset;
  if (message.segment === undefined) return;
  message.segment = from;
  from.liveBytes += message.size;
}
