import { backoffMs } from '../../sdk/base/backoff.js';
import type { Batch } from '../../sdk/protocol/batch.js';
import { type Failure, ReflexError } from '../../sdk/protocol/errors.js';
import type { Notices } from '../../sdk/protocol/operations.js';
import { applyMembersChange, formatPosition, type Member, type MembersChange } from '../../sdk/protocol/rooms.js';
import type { Follower, Following } from '../core/rooms/audience.js';
import { numberIn, termIn } from '../core/rooms/record.js';
import type { RoomInspector, RoomSource } from './types.js';

const FIRST_RETRY_MS = 25;
/** Short, so that all servers are back before a new owner first says who is there. */
const MAX_RETRY_MS = 250;
/** How long a join waits for its room's partition. */
const PATIENCE_MS = 10_000;

/** A membership, as its feed knows it. */
export interface Subscriber {
  readonly member: Member;
  offer(batch: Batch, isInspected: boolean): void;
  /** Batches may have been missed, so the log is to be asked. */
  fallBehind(): void;
  tellMembers(change: Notices['members']): void;
}

/** One server's following of one room, which all of its members there share. It outlasts the partition's owners. */
export class Feed implements Follower {
  readonly subscribers = new Set<Subscriber>();
  /** The number of the last stored message that has come, and its term. */
  last = 0;
  #term: string | undefined;
  /** Its own subscribers by service, since several joins of one client show as one member. */
  readonly #present = new Map<string, Subscriber[]>();
  /** Everybody in the room, on any server, and the same as a notice. */
  readonly #members = new Map<string, Member>();
  #list: Notices['members'] | undefined;
  #following: Following | undefined;
  #isFollowed = false;
  #failures = 0;
  #retry: NodeJS.Timeout | undefined;
  /** Joins that wait for the head. */
  readonly #waiting = new Set<{ since: number; resolve(): void; reject(error: ReflexError): void }>();

  constructor(
    readonly source: RoomSource,
    readonly inspector: RoomInspector,
    readonly namespace: string,
    readonly room: string,
  ) {
    this.#follow();
  }

  /** The position behind which all that comes is new. */
  get head(): string {
    return formatPosition(this.#term!, this.last);
  }

  get list(): Notices['members'] {
    return (this.#list ??= { room: this.room, reset: true, joined: [...this.#members.values()], left: [] });
  }

  /** Resolves once the head is current. */
  ready(): Promise<void> | undefined {
    if (this.#isFollowed) return undefined;
    return new Promise((resolve, reject) => this.#waiting.add({ since: performance.now(), resolve, reject }));
  }

  add(subscriber: Subscriber): void {
    const { id } = subscriber.member;
    this.subscribers.add(subscriber);
    this.#present.set(id, [...(this.#present.get(id) ?? []), subscriber]);
    this.#announce(id);
  }

  delete(subscriber: Subscriber): void {
    const { id } = subscriber.member;
    const others = this.#present.get(id)!.filter((one) => one !== subscriber);
    this.subscribers.delete(subscriber);
    if (others.length === 0) this.#present.delete(id);
    else this.#present.set(id, others);
    this.#announce(id);
  }

  stop(): void {
    clearTimeout(this.#retry);
    this.#following?.stop();
    for (const join of this.#waiting) join.resolve();
  }

  onHead(position: string): void {
    const last = numberIn(position);
    const hasMoved = last !== this.last || (last > 0 && position !== this.head);
    [this.#term, this.last] = [termIn(position), last];
    [this.#isFollowed, this.#failures] = [true, 0];
    for (const id of this.#present.keys()) this.#announce(id);
    if (hasMoved) for (const subscriber of this.subscribers) subscriber.fallBehind();
    for (const join of this.#waiting) join.resolve();
    this.#waiting.clear();
  }

  onBatch(batch: Batch): void {
    const isInspected = this.inspector.inspects(this.room, batch);
    this.last = batch.last;
    this.#term = batch.heading.term ?? this.#term;
    for (const subscriber of this.subscribers) subscriber.offer(batch, isInspected);
  }

  onMembers(change: MembersChange): void {
    applyMembersChange(this.#members, change);
    this.#list = undefined;
    const notice = change.reset ? this.list : { room: this.room, ...change };
    for (const subscriber of this.subscribers) subscriber.tellMembers(notice);
  }

  onLost(reason: Failure): void {
    this.#isFollowed = false;
    this.#following = undefined;
    this.#retry = setTimeout(() => this.#follow(), backoffMs(this.#failures++, FIRST_RETRY_MS, MAX_RETRY_MS));
    for (const join of this.#waiting) {
      if (performance.now() - join.since < PATIENCE_MS) break;
      this.#waiting.delete(join);
      join.reject(
        new ReflexError(reason.code, `"${this.room}" cannot be reached: ${reason.message}`, { retryable: true }),
      );
    }
  }

  #follow(): void {
    this.#following = this.source.follow(this.namespace, this.room, this);
  }

  #announce(id: string): void {
    if (this.#isFollowed) this.#following!.announce(id, this.#present.get(id)?.at(-1)?.member);
  }
}
