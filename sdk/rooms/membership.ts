import { platform } from '#platform';
import { onAbort } from '../base/abort.js';
import { Fifo } from '../base/fifo.js';
import { Batch } from '../protocol/batch.js';
import { failure, type Failure, messageOf, ReflexError } from '../protocol/errors.js';
import type { Notices } from '../protocol/operations.js';
import { applyMembersChange, type Member, type MembersChange } from '../protocol/rooms.js';
import type { Session } from '../session.js';
import type { JoinOptions, Room } from './options.js';

/** How far the server may be ahead of the listeners. */
const WINDOW_BYTES = 1024 * 1024;
const RETRY_MS = 1000;

type Received = Batch | Notices['position'];

/** What a membership needs of its client's `Joins`. */
export interface MembershipOwner {
  /** Gives it a number that no earlier join has had, in place of the one that it has. */
  renumber(membership: Membership): number;
  forget(membership: Membership): void;
  /** Tells of a fault that no call is there to throw. */
  report(error: ReflexError): void;
}

/** One `join()`: asks each new session for what follows its position, and calls the listeners in order. */
export class Membership implements Room {
  position: string;
  number = 0;
  /** Settles with the first answer of a server. */
  readonly joined: Promise<Room>;
  #first: { resolve(room: Room): void; reject(error: ReflexError): void } | undefined;
  #session: Session | undefined;
  /** What is being shown, how far that has got, and what waits behind it. Mostly nothing does. */
  #current: Received | undefined;
  #next = 0;
  #later: Fifo<Received> | undefined;
  #usedBytes = 0;
  /** A listener's promise is pending, or the caller of `join` has yet to get its room. */
  #isWaiting = true;
  #hasEnded = false;
  #members: Map<string, Member> | undefined;
  readonly #owner: MembershipOwner;
  readonly #options: JoinOptions;
  readonly #events: NonNullable<JoinOptions['events']>;
  readonly #stopListening: (() => void) | undefined;

  constructor(
    owner: MembershipOwner,
    readonly name: string,
    options: JoinOptions,
  ) {
    this.#owner = owner;
    this.#options = options;
    this.#events = options.events ?? {};
    this.position = options.after!;
    this.joined = new Promise((resolve, reject) => (this.#first = { resolve, reject }));
    this.#stopListening = options.signal && onAbort(options.signal, () => void this.leave());
  }

  /** What has come and not been shown is dropped, since the server sends it again. */
  moveTo(session: Session): void {
    this.#session?.tell('leaveRoom', { join: this.number });
    const { last, info, onMembers } = this.#options;
    const join = (this.number = this.#owner.renumber(this));
    const params = {
      join,
      room: this.name,
      last: this.#first && last,
      after: this.position,
      info,
      members: !!onMembers,
      window: WINDOW_BYTES,
    };
    const isCurrent = () => this.number === join && !this.#hasEnded && session.ended === undefined;
    this.#session = session;
    this.#current = this.#later = undefined;
    this.#next = this.#usedBytes = 0;
    session.call('join', params).then(
      ({ position }) => isCurrent() && this.#begin(position),
      (error: ReflexError) => {
        if (!isCurrent()) return;
        if (this.#first || !error.retryable) this.remove(error);
        else setTimeout(() => isCurrent() && this.moveTo(session), error.retryAfterMs ?? RETRY_MS);
      },
    );
  }

  receive(item: Received): void {
    if (this.#current === undefined) this.#current = item;
    else (this.#later ??= new Fifo()).push(item);
    this.#run();
  }

  /** A change counts only once there has been a whole list. Another join of the room may have had its own earlier. */
  changeMembers(change: MembersChange): void {
    const { onMembers } = this.#options;
    if (onMembers === undefined || !(change.reset || this.#members)) return;
    applyMembersChange((this.#members ??= new Map()), change);
    void this.#call(onMembers, [...this.#members.values()]);
  }

  readonly leave = async (): Promise<void> => {
    if (this.#hasEnded) return;
    this.end(failure('ABORTED', 'the signal was aborted'));
    // A connection that has ended has left too.
    await this.#session?.call('leaveRoom', { join: this.number }).catch(() => {});
  };

  remove(reason: Failure): void {
    const { onRemoved } = this.#options;
    const wasMember = this.#first === undefined;
    this.end(reason);
    if (!wasMember) return;
    if (onRemoved !== undefined) void this.#call(onRemoved, ReflexError.from(reason));
    else this.#owner.report(new ReflexError(reason.code, `removed from "${this.name}": ${reason.message}`));
  }

  end(reason: Failure): void {
    this.#hasEnded = true;
    this.#stopListening?.();
    this.#owner.forget(this);
    this.#first?.reject(ReflexError.from(reason));
  }

  #begin(position: string): void {
    if (this.#first === undefined) return;
    this.position ??= position;
    this.#first.resolve(this);
    this.#first = undefined;
    platform.afterTask(this.#resume);
  }

  readonly #resume = (): void => {
    this.#isWaiting = false;
    this.#run();
  };

  #run(): void {
    while (!this.#isWaiting && !this.#hasEnded && this.#current !== undefined) {
      const item = this.#current;
      const pending = item instanceof Batch ? this.#showNext(item) : this.#skip(item);
      if (pending === undefined) continue;
      this.#isWaiting = true;
      void pending.then(this.#resume);
    }
  }

  #showNext(batch: Batch): Promise<unknown> | undefined {
    const message = batch.messageAt(this.#next++, this.name);
    if (this.#next === batch.publications.length) this.#finish(batch);
    this.position = message.position ?? this.position;
    const listener = this.#events[Object.hasOwn(this.#events, message.event) ? message.event : '*'];
    return listener && this.#call(listener, message.body, message);
  }

  #finish({ span }: Batch): void {
    this.#current = this.#later?.shift();
    this.#next = 0;
    if ((this.#usedBytes += span.length) < WINDOW_BYTES / 2) return;
    this.#session!.tell('credit', { join: this.number, bytes: this.#usedBytes });
    this.#usedBytes = 0;
  }

  #skip({ position, gap }: Notices['position']): Promise<unknown> | undefined {
    const { onGap } = this.#options;
    this.#current = this.#later?.shift();
    this.position = position;
    if (gap && onGap) return this.#call(onGap);
    if (gap) this.#owner.report(new ReflexError('MISSED', `messages of "${this.name}" were missed, and are not kept`));
    return undefined;
  }

  /** Gives a promise, which never rejects, if the listener has given one. */
  #call<A, B>(listener: (a: A, b: B) => unknown, a?: A, b?: B): Promise<unknown> | undefined {
    try {
      const result = listener(a!, b!) as Partial<PromiseLike<unknown>> | undefined;
      return result?.then && Promise.resolve(result).catch(this.#failed);
    } catch (error) {
      this.#failed(error);
      return undefined;
    }
  }

  readonly #failed = (cause: unknown): void => {
    this.#owner.report(
      new ReflexError('HANDLER_FAILED', `a listener of "${this.name}" failed: ${messageOf(cause)}`, { cause }),
    );
  };
}
