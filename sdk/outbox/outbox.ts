import { onAbort } from '../base/abort.js';
import { Deadlines } from '../base/deadlines.js';
import { Fifo } from '../base/fifo.js';
import { findBySeq } from '../base/search.js';
import { Ring, seqOf } from '../base/ring.js';
import { type Conditions, now } from '../base/time.js';
import { checkSignal } from '../options.js';
import type { Span } from '../protocol/bytes.js';
import { decode } from '../protocol/decode.js';
import { encode } from '../protocol/encode.js';
import { failure, type Failure, ReflexError } from '../protocol/errors.js';
import { writeSend } from '../protocol/frames.js';
import { Ids, parseId } from '../protocol/ids.js';
import type { Notice, Outcome, Welcome } from '../protocol/operations.js';
import type { Profile } from '../protocol/profile.js';
import { RouteSlots } from '../protocol/route-slots.js';
import type { Verb } from '../protocol/types.js';
import type { Session } from '../session.js';
import type { DurableArea } from './durable.js';
import { noticeListener, Pending, type TicketListener, timeLeftOf } from './pending.js';
import { type OutboundRoute, RouteCache } from './routes.js';
import { type AnySendOptions, encodeExtras, lifetimeOf } from './send-options.js';

export interface OutboxBounds {
  maxMessages: number;
  maxBytes: number;
}

/** Numbers a client's sends and keeps each until a server confirms it. They go to one session at a time, in order. */
export class Outbox {
  ids = new Ids('');
  durable: DurableArea | undefined;
  /** Requests that have not ended. */
  requests = 0;
  #lastSeq = 0;
  readonly #routes = new RouteCache();
  readonly #unsent = new Fifo<Pending>();
  #unsentBytes = 0;
  /** Written and unconfirmed. These and the paced ones use up the server's window. */
  readonly #written = new Fifo<Pending>();
  #usedMessages = 0;
  #usedBytes = 0;
  /** Confirmed, and waiting for a reply, `until` or the end of pacing. */
  readonly #awaiting = new Ring<Pending>(seqOf);
  readonly #deadlines = new Deadlines<Pending>((pending) => this.#expire(pending));
  #limits: Welcome['limits'] | undefined;
  #attached: { session: Session; slots: RouteSlots<OutboundRoute> } | undefined;
  /** Takes over once the current session has confirmed what it was given, so that nothing is sent to both. */
  #successor: Session | undefined;
  /** What a server said of earlier sends before its session took over. */
  readonly #early = new WeakMap<Session, (() => void)[]>();
  #closed: Failure | undefined;
  /** The oldest send that was unconfirmed at the close. */
  #firstDropped = Infinity;

  constructor(
    readonly bounds: OutboxBounds,
    readonly conditions: Conditions,
  ) {}

  get unconfirmed(): number {
    return this.#unsent.length + this.#written.length;
  }

  /** Whether it has never numbered a send. */
  get fresh(): boolean {
    return this.#lastSeq === 0;
  }

  get #oldest(): number {
    return (this.#written.at(0) ?? this.#unsent.at(0))?.seq ?? Infinity;
  }

  /** Whether anything is still expected from `session`, or from any if none is given. */
  expects(session?: Session): boolean {
    if (session === undefined) return this.unconfirmed + this.#awaiting.size > 0;
    return this.#attached?.session === session || this.#awaiting.all().some((one) => one.session === session);
  }

  /** Resolves once no send so far is unconfirmed, whatever is sent meanwhile. Rejects if a close comes first. */
  async confirmed(): Promise<void> {
    const last = this.#lastSeq;
    await this.conditions.until(() => this.#oldest > last);
    if (this.#firstDropped <= last) throw ReflexError.from({ ...this.#closed!, outcome: 'unknown' });
  }

  /** Continues the numbering of an earlier process, with its unconfirmed sends first. */
  recover(pendings: Pending[], lastSeq: number): void {
    this.#lastSeq = lastSeq;
    for (const pending of pendings) this.#enqueue(pending);
  }

  send(
    verb: Verb,
    to: Profile,
    event: string,
    body: unknown,
    options: AnySendOptions | undefined,
    onTicket?: TicketListener,
  ): Promise<unknown> {
    return new Promise((resolve, reject) => {
      if (this.#closed !== undefined) throw ReflexError.from(this.#closed);
      const extras = options === undefined ? undefined : encodeExtras(options);
      const follows =
        verb === 'submit' && options?.onProgress !== undefined && (options.until ?? 'accepted') === 'accepted';
      const route = this.#routes.find(verb, to, event, follows ? { ...options, until: 'processed' } : options);
      const lifetime = lifetimeOf(route, options);
      const encoded = encode(body);
      this.#checkRoom(encoded, extras);
      if (options?.signal !== undefined) checkSignal(options.signal);
      const pending = new Pending(++this.#lastSeq, route, encoded, resolve, reject);
      pending.extras = extras;
      pending.resolvesEarly = follows;
      this.durable?.numbered(pending.seq);
      if (lifetime !== Infinity) pending.expiresAt = now() + lifetime;
      if (options?.signal !== undefined) this.#listen(pending, options.signal);
      if ((options?.onProgress ?? onTicket) !== undefined)
        pending.onNotice = noticeListener(options!.onProgress, onTicket);
      if (route.stored && !route.request) this.durable?.keep(pending);
      this.#enqueue(pending, lifetime);
    });
  }

  /** Reconciles what is awaited with what a server that has just welcomed this client still knows. */
  greet(session: Session): void {
    const { server, memory, received, origin } = session.welcome;
    if (this.ids.origin !== origin) this.ids = new Ids(origin);
    this.#lastSeq = Math.max(this.#lastSeq, received);
    for (const pending of this.#awaiting.all()) {
      const before = pending.session!.welcome;
      const survives = pending.route.stored && pending.seq <= received && before.server.storeId === server.storeId;
      if (before.memory === memory || survives) pending.session = session;
    }
  }

  /** Makes `session` the one that sends go to. */
  use(session: Session): void {
    this.#limits = session.welcome.limits;
    this.#successor = this.#attached?.session === session ? undefined : session;
    this.pump();
  }

  lost(session: Session): void {
    if (this.#successor === session) this.#successor = undefined;
    if (this.#attached?.session === session) this.#attached = undefined;
    if (this.#attached !== undefined) this.#abandonAwaited();
    this.pump();
  }

  confirm(session: Session, upTo: number): void {
    if (session !== this.#attached?.session) return this.#keepEarly(session, 'confirm', upTo);
    const written = this.#written;
    while (written.length > 0 && written.at(0)!.seq <= upTo) {
      const pending = written.shift()!;
      const paced = pending.note?.paced === true && !pending.ended;
      if (!paced) this.#release(pending);
      if (pending.ended) continue;
      if (paced || pending.route.awaitsEnd) this.#await(pending);
      else this.#succeed(pending);
    }
    this.pump();
    this.conditions.check();
  }

  outcome(session: Session, seq: number, outcome: Outcome): void {
    const pending = this.#find(session, seq);
    if (pending === undefined) this.#keepEarly(session, 'outcome', seq, outcome);
    else if (outcome.again) this.#sendAgain(pending);
    else if (outcome.error !== undefined) this.#fail(pending, outcome.error);
    else if (outcome.done) this.#succeed(pending);
    else pending.note = pending.note === undefined ? outcome : { ...pending.note, ...outcome };
  }

  reply(session: Session, seq: number, body: Span): void {
    const pending = this.#find(session, seq);
    if (pending === undefined) return this.#keepEarly(session, 'reply', seq, body);
    const value = decode(body);
    if (this.#end(pending)) pending.resolve(value);
  }

  /** Word of a send from before its end. */
  notice(session: Session, id: string, notice: Notice): void {
    const pending = this.#find(session, parseId(id).seq);
    if (pending?.ended === false) pending.onNotice?.(notice, session);
  }

  /** Fails all that has not ended. What the durable area holds stays there for the next process. */
  close(reason: Failure): void {
    this.#closed = reason;
    this.#firstDropped = this.#oldest;
    this.#attached = this.#successor = undefined;
    this.#deadlines.stop();
    const kept = this.durable !== undefined;
    this.durable = undefined;
    for (const pending of [...this.#awaiting.all(), ...this.#written.drain(), ...this.#unsent.drain()]) {
      const mayHappen = pending.session !== undefined || (kept && pending.route.stored && !pending.route.request);
      this.#fail(
        pending,
        failure(reason.code, reason.message, { ...reason, outcome: mayHappen ? 'unknown' : 'refused' }),
      );
    }
    this.conditions.check();
  }

  #checkRoom(body: Span, extras: Span | undefined): void {
    const { bodyBytes, headerBytes } = this.#limits!;
    if (body.length > bodyBytes) throw tooLarge(body, 'bodyBytes', bodyBytes);
    if (extras !== undefined && extras.length > headerBytes) throw tooLarge(extras, 'headerBytes', headerBytes);
    if (this.#unsent.length >= this.bounds.maxMessages || this.#unsentBytes >= this.bounds.maxBytes) {
      const advice = 'Await sends, or raise outbox.maxMessages and outbox.maxBytes.';
      throw new ReflexError('CAPACITY_EXCEEDED', `the outbox is full with ${this.#unsent.length} messages. ${advice}`);
    }
  }

  #listen(pending: Pending, signal: AbortSignal): void {
    const abort = () => {
      if (pending.session !== undefined) pending.session.tell('clear', { id: this.ids.of(pending.seq) });
      this.#giveUp(pending, 'ABORTED', 'the signal was aborted');
    };
    pending.stopListening = onAbort((pending.signal = signal), abort);
  }

  /** Under a new number, since the server may remember the old one as decided. */
  #sendAgain(old: Pending): void {
    if (!this.#end(old)) return;
    const pending = new Pending(++this.#lastSeq, old.route, old.body, old.resolve, old.reject);
    pending.extras = old.extras;
    this.durable?.numbered(pending.seq);
    pending.expiresAt = old.expiresAt;
    pending.onNotice = old.onNotice;
    if (old.signal !== undefined) this.#listen(pending, old.signal);
    this.#enqueue(pending);
  }

  #enqueue(pending: Pending, timeLeft = timeLeftOf(pending)): void {
    if (pending.route.request) this.requests++;
    if (pending.expiresAt !== 0) pending.deadline = this.#deadlines.add(pending.expiresAt, pending);
    if (this.#unsent.length === 0 && this.#hasRoomFor(pending)) return this.#write(pending, timeLeft);
    this.#unsent.push(pending);
    this.#unsentBytes += pending.body.length;
  }

  #hasRoomFor(pending: Pending): boolean {
    if (this.#attached === undefined || this.#successor !== undefined) return false;
    const { sendWindow, sendWindowBytes } = this.#attached.session.welcome.limits;
    const fits = this.#usedMessages < sendWindow && this.#usedBytes + pending.body.length <= sendWindowBytes;
    return fits || this.#usedMessages === 0;
  }

  /** Writes what the window has room for. */
  pump(): void {
    if (this.#successor !== undefined && (this.#attached === undefined || this.#written.length === 0)) this.#switch();
    for (let next; (next = this.#unsent.at(0)) !== undefined && (next.ended || this.#hasRoomFor(next));) {
      this.#unsent.shift();
      this.#unsentBytes -= next.body.length;
      if (!next.ended) this.#write(next, timeLeftOf(next));
    }
  }

  /** Moves to the successor, and sorts what is unconfirmed into what it has had already and what is to be sent. */
  #switch(): void {
    const session = this.#successor!;
    const { memory, received, resend } = session.welcome;
    this.#attached = { session, slots: new RouteSlots<OutboundRoute>(session.frames, (route) => route.encode()) };
    const unconfirmed = [...this.#written.toArray(), ...this.#unsent.drain()];
    for (const pending of this.#written.drain()) this.#release(pending);
    this.#unsentBytes = 0;
    this.#abandonAwaited();
    for (const pending of unconfirmed) {
      const forgotten = pending.seq < (pending.session?.unread ?? 0) && pending.session!.welcome.memory !== memory;
      if (forgotten && (pending.seq > received || pending.note?.paced)) pending.note = undefined;
      // Sent again, a request could run a second time on another worker.
      if (forgotten && pending.route.request && !pending.route.stored) this.#abandon(pending);
      if (pending.seq <= received) {
        if (!resend) this.#occupy(pending, session);
        if (forgotten && pending.route.awaitsEnd && !pending.route.stored) this.#abandon(pending);
        if (resend && !pending.ended) this.#write(pending, timeLeftOf(pending));
      } else if (!pending.ended) {
        this.#unsent.push(pending);
        this.#unsentBytes += pending.body.length;
      }
    }
    this.#successor = undefined;
    for (const replay of this.#early.get(session) ?? []) replay();
    this.#early.delete(session);
  }

  /** Takes a method's name, since a closure in a caller would cost each message an allocation. */
  #keepEarly(session: Session, method: 'confirm' | 'outcome' | 'reply', seq: number, value?: Outcome | Span): void {
    if (session === this.#attached?.session || seq > session.welcome.received) return;
    if (!this.#early.has(session)) this.#early.set(session, []);
    this.#early.get(session)!.push(() => this[method](session, seq, value as Outcome & Span));
  }

  #write(pending: Pending, timeLeft: number): void {
    const { session, slots } = this.#attached!;
    if (pending.body.length > session.welcome.limits.bodyBytes) {
      return this.#giveUp(pending, 'TOO_LARGE', `the body is over limits.bodyBytes of server ${session.server.name}`);
    }
    this.#occupy(pending, session);
    // A program that publishes for each request of its own then makes one write for many.
    if (pending.route.params.verb === 'publish') session.frames.open('turn');
    const slot = slots.slotOf(pending.route);
    if (timeLeft !== Infinity) session.frames.stamp(pending.expiresAt - timeLeft);
    const lifetimeMs = timeLeft === Infinity ? 0 : Math.max(1, Math.floor(timeLeft));
    writeSend(session.frames, slot, pending.seq, lifetimeMs, pending.extras, pending.body, pending.route.request);
  }

  #occupy(pending: Pending, session: Session): void {
    pending.session = session;
    this.#written.push(pending);
    this.#usedMessages++;
    this.#usedBytes += pending.body.length;
  }

  #release(pending: Pending): void {
    this.#usedMessages--;
    this.#usedBytes -= pending.body.length;
  }

  #await(pending: Pending): void {
    this.#awaiting.add(pending);
    if (pending.resolvesEarly) {
      pending.stopListening?.();
      this.#resolve(pending);
    }
    this.durable?.forget(pending);
    // From here the server reports an expiry; only a request's caller is promised an answer on time.
    if (!pending.route.request) this.#deadlines.cancel(pending.deadline);
  }

  #find(session: Session, seq: number): Pending | undefined {
    const pending = this.#awaiting.get(seq) ?? findBySeq(this.#written, seq);
    return pending?.session === session ? pending : undefined;
  }

  #abandonAwaited(): void {
    for (const pending of this.#awaiting.all()) if (pending.session!.ended !== undefined) this.#abandon(pending);
  }

  #abandon(pending: Pending): void {
    if (!pending.route.awaitsEnd) this.#succeed(pending);
    else this.#giveUp(pending, 'DISCONNECTED', 'the server that had this message went away before its outcome came');
  }

  #expire(pending: Pending): void {
    const { request, params } = pending.route;
    const what = `"${params.event}" to ${JSON.stringify(params.to)}`;
    const cause = request ? 'got no reply within its timeoutMs' : 'was not accepted within its ttlMs';
    this.#giveUp(
      pending,
      'TIMEOUT',
      `${what} ${pending.session ? cause : 'ran out of time before a server could take it'}`,
    );
  }

  #giveUp(pending: Pending, code: string, message: string): void {
    this.#fail(pending, failure(code, message, { outcome: pending.session === undefined ? 'refused' : 'unknown' }));
    this.pump();
    this.conditions.check();
  }

  #succeed(pending: Pending): void {
    if (this.#end(pending)) this.#resolve(pending);
  }

  #resolve(pending: Pending): void {
    const { note } = pending;
    const id = note?.id ?? this.ids.of(pending.seq);
    if (note?.position !== undefined) pending.resolve({ id, position: note.position });
    else if (note?.copies === undefined) pending.resolve({ id });
    else if (note.overflowed === undefined) pending.resolve({ id, copies: note.copies });
    else pending.resolve({ id, copies: note.copies, overflowed: note.overflowed });
  }

  #fail(pending: Pending, cause: Failure): void {
    if (this.#end(pending)) pending.reject(ReflexError.from(cause));
  }

  #end(pending: Pending): boolean {
    if (pending.ended) return false;
    pending.ended = true;
    this.#deadlines.cancel(pending.deadline);
    pending.stopListening?.();
    this.durable?.forget(pending);
    if (pending.route.request) this.requests--;
    if (this.#awaiting.size > 0 && this.#awaiting.delete(pending) && pending.note?.paced) this.#release(pending);
    this.conditions.check();
    return true;
  }
}

export function tooLarge({ length }: Span, name: keyof Welcome['limits'], limit: number): ReflexError {
  return new ReflexError('TOO_LARGE', `${length} bytes is over the server's limits.${name} of ${limit}`);
}
