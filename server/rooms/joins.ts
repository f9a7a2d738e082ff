import { encode } from '../../sdk/protocol/encode.js';
import { failure, type Failure, ReflexError, toFailure } from '../../sdk/protocol/errors.js';
import { type JoinParams, MAX_INFO_BYTES, MAX_JOINS } from '../../sdk/protocol/rooms.js';
import type { Feeds } from './feeds.js';
import { type ReadPage, startOfLast } from './history.js';
import { Subscription } from './subscription.js';
import type { RoomClient } from './types.js';

/** About what a join keeps in memory, with its share of its room. */
const JOIN_BYTES = 1024;
const RECHECK_MS = 1000;

const LEFT = failure('ABORTED', 'the room was left before the join had ended');

interface Join {
  readonly room: string;
  /** From when it is allowed in. */
  subscription?: Subscription;
  /** Counts the times that it has been judged again, since only the last verdict holds. */
  checks: number;
  readonly releases: (() => void)[];
  ended?: Failure;
}

/** The rooms that one connection is in, and its right to each. */
export class Joins {
  readonly #byNumber = new Map<number, Join>();
  #rechecks = 0;

  constructor(
    readonly feeds: Feeds,
    readonly client: RoomClient,
    /** Counts memory until the returned function is called, or throws if there is none. */
    readonly reserve: (bytes: number) => () => void,
  ) {}

  /** Resolves to the position behind which its messages follow. */
  async join(params: JoinParams): Promise<string> {
    const { join: number, room, after, last = 0 } = params;
    const { namespace } = this.client.service;
    const join: Join = { room, checks: 0, releases: [this.reserve(this.#weigh(params))] };
    const whileWanted = <T>(result: T) => {
      if (join.ended !== undefined) throw ReflexError.from(join.ended);
      return result;
    };
    this.#byNumber.set(number, join);
    try {
      // A recheck skips a join that has no subscription yet, so this asks again if one has come meanwhile.
      for (let rechecks; rechecks !== this.#rechecks;) {
        rechecks = this.#rechecks;
        whileWanted(await this.client.requireJoin('join', room));
      }
      const [feed, release] = this.feeds.acquire(namespace, room);
      join.releases.push(release);
      join.subscription = new Subscription(this.feeds, feed, this.client, params);
      whileWanted(await feed.ready());
      const read: ReadPage = (query) => this.feeds.read(namespace, { room, ...query }).then(whileWanted);
      const position = last > 0 ? whileWanted(await startOfLast(last, read)) : (after ?? feed.head);
      join.subscription.start(position);
      return position;
    } catch (error) {
      if (join.ended === undefined) this.leave(number);
      throw error;
    }
  }

  leave(number: number, reason = LEFT): void {
    const join = this.#byNumber.get(number);
    if (join === undefined) return;
    this.#byNumber.delete(number);
    join.ended = reason;
    join.subscription?.stop();
    for (const release of join.releases) release();
  }

  addCredit(number: number, bytes: number): void {
    this.#byNumber.get(number)?.subscription?.addCredit(bytes);
  }

  /** Runs `read` if the client may join the room. After a recheck during the read, it asks again before it answers. */
  async guard<T>(operation: string, room: string, read: () => T | Promise<T>): Promise<T> {
    let rechecks = this.#rechecks;
    await this.client.requireJoin(operation, room);
    const result = await read();
    while (rechecks !== this.#rechecks) {
      rechecks = this.#rechecks;
      await this.client.requireJoin(operation, room);
    }
    return result;
  }

  /** Gives no membership anything until the next `recheck` has allowed it. */
  hold(): void {
    this.#rechecks++;
    for (const join of this.#byNumber.values()) {
      join.checks++;
      join.subscription?.hold();
    }
  }

  /** Judges every membership again. From this call on, none is given anything until it has been allowed. */
  async recheck(): Promise<void> {
    this.#rechecks++;
    await Promise.all([...this.#byNumber].map(([number, join]) => this.#judge(number, join)));
  }

  close(): void {
    for (const number of this.#byNumber.keys()) this.leave(number);
  }

  async #judge(number: number, join: Join): Promise<void> {
    const { subscription, room } = join;
    if (subscription === undefined) return;
    const check = ++join.checks;
    const isLast = () => join.checks === check && join.ended === undefined;
    subscription.hold();
    try {
      await this.client.requireJoin('join', room);
      if (isLast()) subscription.release();
    } catch (error) {
      const reason = toFailure(error);
      if (!isLast()) return;
      if (reason.code === 'REFLEX_FAILED')
        return void setTimeout(() => isLast() && void this.#judge(number, join), RECHECK_MS).unref();
      this.leave(number, reason);
      this.client.link.notify('removed', { join: number, reason });
    }
  }

  /** Checks a join, and gives the memory that it counts for. */
  #weigh({ join, after, last, info }: JoinParams): number {
    const infoBytes = encode(info, 'info').length;
    if (after !== undefined && last !== undefined)
      throw new ReflexError('INVALID_ARGUMENT', 'join takes "after" or "last", not both');
    if (this.#byNumber.has(join)) throw new ReflexError('INVALID_ARGUMENT', `the join number ${join} is in use`);
    if (infoBytes > MAX_INFO_BYTES)
      throw new ReflexError('TOO_LARGE', `"info" takes ${infoBytes} bytes, and may take ${MAX_INFO_BYTES}`);
    if (this.#byNumber.size >= MAX_JOINS)
      throw new ReflexError('CAPACITY_EXCEEDED', `a connection has at most ${MAX_JOINS} joins. Leave a room first.`);
    return JOIN_BYTES + 4 * infoBytes;
  }
}
