import { checkCallOptions, checkListener, checkSignal, invalid, isObject } from '../options.js';
import { Batch } from '../protocol/batch.js';
import type { Span } from '../protocol/bytes.js';
import { decode } from '../protocol/decode.js';
import { encode } from '../protocol/encode.js';
import { type Failure, ReflexError } from '../protocol/errors.js';
import type { Notice } from '../protocol/operations.js';
import type { Session } from '../session.js';
import { Membership, type MembershipOwner } from './membership.js';
import type { JoinOptions, Room } from './options.js';

const OPTIONS = ['last', 'after', 'events', 'onGap', 'onMembers', 'onRemoved', 'info', 'signal'];

/** The rooms that a client wishes to be in. They follow its primary session. */
export class Joins implements MembershipOwner {
  readonly #byNumber = new Map<number, Membership>();
  /** The one that had the last batch, and most likely has the next. */
  #latest: Membership | undefined;
  #lastNumber = 0;
  #session: Session | undefined;
  #closed: Failure | undefined;

  constructor(readonly report: (error: ReflexError) => void) {}

  get size(): number {
    return this.#byNumber.size;
  }

  add(room: string, options: JoinOptions): Promise<Room> {
    if (this.#closed !== undefined) throw ReflexError.from(this.#closed);
    checkCallOptions('join', options, OPTIONS);
    const { events = {}, onGap, onMembers, onRemoved, info, signal } = options;
    if (!isObject(events)) throw invalid('"events" must be an object, such as { say: listener }');
    for (const [name, listener] of Object.entries({ ...events, onGap, onMembers, onRemoved }))
      if (listener !== undefined) checkListener(`"${name}"`, listener);
    if (signal !== undefined) checkSignal(signal);
    // A copy, since it is sent again at each reconnect.
    const membership = new Membership(this, room, { ...options, info: decode(encode(info, 'info')) });
    if (this.#session !== undefined && this.#session.ended === undefined) membership.moveTo(this.#session);
    else membership.number = this.renumber(membership);
    return membership.joined;
  }

  renumber(membership: Membership): number {
    this.forget(membership);
    this.#byNumber.set(++this.#lastNumber, membership);
    return this.#lastNumber;
  }

  forget({ number }: Membership): void {
    this.#byNumber.delete(number);
    this.#latest = undefined;
  }

  moveTo(session: Session): void {
    if (session === this.#session) return;
    this.#session = session;
    for (const membership of Array.from(this.#byNumber.values())) membership.moveTo(session);
  }

  read(join: number, batch: Span): void {
    if (this.#latest?.number !== join) this.#latest = this.#byNumber.get(join);
    this.#latest?.receive(Batch.read(batch));
  }

  notice(session: Session, [name, params]: Notice): void {
    if (name === 'position') this.#byNumber.get(params.join)?.receive(params);
    else if (name === 'removed') this.#byNumber.get(params.join)?.remove(params.reason);
    else if (name === 'members' && session === this.#session)
      for (const one of this.#byNumber.values()) if (one.name === params.room) one.changeMembers(params);
  }

  close(reason: Failure): void {
    this.#closed = reason;
    for (const membership of this.#byNumber.values()) membership.end(reason);
  }
}
