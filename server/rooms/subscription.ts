import { Batch } from '../../sdk/protocol/batch.js';
import { Span } from '../../sdk/protocol/bytes.js';
import type { Notices } from '../../sdk/protocol/operations.js';
import { formatPosition, type JoinParams, type Member } from '../../sdk/protocol/rooms.js';
import { numberIn, termIn } from '../core/rooms/record.js';
import type { Feed, Subscriber } from './feed.js';
import type { Feeds } from './feeds.js';
import { inspected, isExcluded } from './inspection.js';
import type { RoomClient } from './types.js';

const PAGE_MESSAGES = 512;
/** Of new batches that wait while the log is read or a hook runs. Past it, they are read from the log too. */
const MAX_QUEUED_BYTES = 256 * 1024;
const CONGESTED_RETRY_MS = 50;
const FAILED_RETRY_MS = 1000;

/**
 * One join of one connection. All that it has is a position: while that is the room's head, each new batch is passed
 * on as it comes, and otherwise the log is read from there.
 */
export class Subscription implements Subscriber {
  readonly member: Member;
  readonly #join: number;
  #term = '';
  #number = 0;
  #credit: number;
  /** Batches that came while it was busy, if any. */
  #queued: Batch[] | undefined;
  #queuedBytes = 0;
  #isBehind = false;
  /** It is catching up, or waits to try that again. */
  #isBusy = false;
  /** It is given nothing while its right to the room is in doubt, and once it has ended. */
  #isHeld = false;
  #retry: NodeJS.Timeout | undefined;
  /** Only a `current` member is sent changes. A `new` one, or one that has `missed` a change, needs the whole list. */
  #presence: 'unwanted' | 'new' | 'missed' | 'current';

  constructor(
    readonly feeds: Feeds,
    readonly feed: Feed,
    readonly client: RoomClient,
    { join, info, members, window = Infinity }: JoinParams,
  ) {
    const { id, user } = client.service.identity;
    this.member = { id, user, info };
    this.#join = join;
    this.#credit = window;
    this.#presence = members ? 'new' : 'unwanted';
  }

  start(position: string): void {
    this.#moveTo(position);
    this.feed.add(this);
    if (position !== this.feed.head) this.fallBehind();
  }

  stop(): void {
    this.hold();
    clearTimeout(this.#retry);
    if (this.feed.subscribers.has(this)) this.feed.delete(this);
  }

  hold(): void {
    this.#isHeld = true;
  }

  release(): void {
    this.#isHeld = false;
    this.#resume();
  }

  addCredit(bytes: number): void {
    this.#credit += bytes;
    this.#resume();
  }

  offer(batch: Batch, isInspected: boolean): void {
    const isNext = batch.heading.after === this.#number && !this.#isBusy && !this.#hasWork;
    if (isNext && !isInspected && this.#maySend) return this.#send(batch);
    if (this.#hasRoom && this.#queuedBytes < MAX_QUEUED_BYTES) {
      (this.#queued ??= []).push(batch);
      this.#queuedBytes += batch.span.length;
    } else if (batch.heading.term !== undefined) this.#isBehind = true;
    this.#resume();
  }

  fallBehind(): void {
    this.#queued = undefined;
    this.#queuedBytes = 0;
    this.#isBehind = true;
    this.#resume();
  }

  tellMembers(change: Notices['members']): void {
    if (this.#presence === 'unwanted') return;
    if (this.#isHeld || this.client.link.congested) {
      this.#presence = 'missed';
      return this.#resume();
    }
    this.client.link.notify('members', this.#presence === 'current' ? change : this.feed.list);
    this.#presence = 'current';
  }

  get #hasWork(): boolean {
    return this.#isBehind || this.#queued !== undefined;
  }

  get #hasRoom(): boolean {
    return this.#credit > 0 && !this.client.link.congested;
  }

  get #maySend(): boolean {
    return this.#hasRoom && !this.#isHeld;
  }

  #resume(): void {
    if (this.#isBusy || this.#isHeld || !this.feed.subscribers.has(this)) return;
    if (!this.#hasWork && this.#presence !== 'missed') return;
    if (this.client.link.congested) return this.#resumeAfter(CONGESTED_RETRY_MS);
    if (this.#presence === 'missed') this.tellMembers(this.feed.list);
    if (this.#hasWork && this.#credit > 0) void this.#catchUp();
  }

  #resumeAfter(ms: number): void {
    this.#isBusy = true;
    this.#retry = setTimeout(() => {
      this.#isBusy = false;
      this.#resume();
    }, ms).unref();
  }

  async #catchUp(): Promise<void> {
    this.#isBusy = true;
    try {
      while (this.#hasWork && this.#maySend) await (this.#isBehind ? this.#readLog() : this.#takeQueued());
    } catch {
      // The log cannot be read, or a hook has failed. The member keeps its position, so nothing is lost.
      this.#isBehind = true;
      return this.#resumeAfter(FAILED_RETRY_MS);
    }
    this.#isBusy = false;
    if (this.#hasWork && !this.#hasRoom) this.fallBehind();
    else this.#resume();
  }

  async #readLog(): Promise<void> {
    const { namespace, room } = this.feed;
    this.#isBehind = false;
    const from = formatPosition(this.#term, this.#number);
    const page = await this.feeds.read(namespace, { room, from, limit: PAGE_MESSAGES });
    if (!this.#maySend) return void (this.#isBehind = true);
    if (page.gap) this.#skipTo(page.start, true);
    const isWhole = await this.#sendAll(page.batches.map((bytes) => Batch.read(Span.of(bytes))));
    // Its last messages may have been cleared.
    if (isWhole && this.#maySend && numberIn(page.end) !== this.#number) this.#skipTo(page.end);
    if (!isWhole || this.#number !== numberIn(page.head)) this.#isBehind = true;
  }

  async #takeQueued(): Promise<void> {
    const queued = this.#queued!;
    this.#queued = undefined;
    this.#queuedBytes = 0;
    for (const batch of queued) {
      if (this.#isBehind) return;
      // What the log has given already is dropped, and so is a transient message that it has overtaken.
      const isDone = batch.heading.after === this.#number ? await this.#sendAll([batch]) : batch.last <= this.#number;
      if (!isDone) this.#isBehind = true;
    }
  }

  /** Resolves to whether it has got to the end. */
  async #sendAll(batches: Batch[]): Promise<boolean> {
    const { inspector, room } = this.feed;
    const { service } = this.client;
    for (const batch of batches) {
      if (!this.#maySend) return false;
      if (isExcluded(batch, service) || !inspector.inspects(room, batch)) {
        this.#send(batch);
        continue;
      }
      const { term, after } = batch.heading;
      for (const index of batch.publications.keys()) {
        const one = await inspected(inspector, room, batch, index, service);
        if (!this.#maySend) return false;
        if (one !== undefined) this.#send(one);
        else if (term !== undefined) this.#skipTo(formatPosition(term, after + index + 1));
      }
    }
    return true;
  }

  #send(batch: Batch): void {
    const { link, service } = this.client;
    const { term } = batch.heading;
    if (isExcluded(batch, service))
      return term === undefined ? undefined : this.#skipTo(formatPosition(term, batch.last));
    this.#term = term ?? this.#term;
    this.#number = batch.last;
    this.#credit -= batch.span.length;
    this.feeds.counts.deliveries += batch.publications.length;
    link.deliverBatch(this.#join, this.feed.room, batch);
  }

  /** The client moves its position too, or at its return it could be told of a gap among messages that were not for it. */
  #skipTo(position: string, gap?: true): void {
    this.#moveTo(position);
    if (gap) this.feeds.counts.gaps++;
    this.client.link.notify('position', { join: this.#join, position, gap });
  }

  #moveTo(position: string): void {
    this.#term = termIn(position);
    this.#number = numberIn(position);
  }
}
