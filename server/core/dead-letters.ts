import { now, toSystemTime } from '../../sdk/base/time.js';
import type { Span } from '../../sdk/protocol/bytes.js';
import { decode } from '../../sdk/protocol/decode.js';
import type { Failure } from '../../sdk/protocol/errors.js';
import type { DeadLetter, DeadLetterProfile } from '../../sdk/protocol/types.js';
import { countValues } from '../base/values.js';
import { filterOf } from './filters.js';
import type { Thrown } from './handler-errors.js';
import { type Copy, type Death, waitingEnvelopeOf } from './message.js';
import type { Partition } from './partition.js';
import { boundTo } from './records.js';
import { OVERHEAD_BYTES } from './segments.js';
import type { Service } from './service.js';
import { unstick } from './sessions.js';

const MAX_LISTED_BYTES = 32 * 1024 * 1024;
/** Stacks are bounded by this part of `limits.memoryBytes`, since any number of waiting messages may fail. */
const STACKS_SHARE = 4;

/** Copies that have failed. Each stays in its message's segment, so dying and being redriven move no body. */
export class DeadLetters {
  /** Oldest first. */
  readonly #copies = new Set<Copy>();
  /** By the id of a sender that has not heard of them yet. */
  readonly #unnoticed = new Map<string, Set<Copy>>();
  /** Those of transient mail, oldest first. By namespace, so that one's failures discard none of another's. */
  readonly #transient = new Map<string, { copies: Set<Copy>; bytes: number }>();
  #stackBytes = 0;
  /** Since the last sweep, which logs them: a line for each would cost more than the failure. */
  #added = 0;
  #discarded = 0;
  #latest: Failure | undefined;

  constructor(readonly core: Partition) {}

  get size(): number {
    return this.#copies.size;
  }

  /** Leaves the stack and causes out once those that are kept fill their share of the memory. */
  affordable(thrown: Thrown | undefined): Thrown | undefined {
    if (thrown?.error === undefined || this.#stackBytes < this.core.limits.memoryBytes / STACKS_SHARE) return thrown;
    return { shown: thrown.shown, error: { message: thrown.error.message, code: thrown.error.code } };
  }

  add(copy: Copy): void {
    this.restore(copy);
    this.#added++;
    this.#latest = deathOf(copy).reason;
    if (!deathOf(copy).noticed) this.#notify(copy);
    if (!copy.message.route.stored) this.#trim(copy.message.route.lane.namespace);
  }

  restore(copy: Copy): void {
    const { route, size } = copy.message;
    this.#copies.add(copy);
    this.core.capacity.dead++;
    this.#stackBytes += stackBytesOf(copy);
    if (!route.stored) {
      const own = this.#transient.get(route.lane.namespace) ?? { copies: new Set<Copy>(), bytes: 0 };
      own.copies.add(copy);
      own.bytes += size + OVERHEAD_BYTES;
      this.#transient.set(route.lane.namespace, own);
    }
    if (!deathOf(copy).noticed)
      this.#unnoticed.set(route.from.id, (this.#unnoticed.get(route.from.id) ?? new Set<Copy>()).add(copy));
  }

  /** Tells a sender that has just connected what failed while it was away. */
  notifyAll(sender: Service): void {
    for (const copy of this.#unnoticed.get(sender.id) ?? []) this.#notify(copy);
  }

  notifyNow({ message: { id, route } }: Copy, reason: Failure, onSeen?: () => void): void {
    const sender = this.core.registry.services.get(route.from.id);
    if (sender === undefined || sender.draining) return;
    sender.attachment?.link.notify('undeliverable', { id, event: route.event, to: route.params.to, reason }, onSeen);
  }

  async list(namespace: string, match: DeadLetterProfile, limit: number, withBodies: boolean): Promise<DeadLetter[]> {
    let bytes = 0;
    const fits = ({ message }: Copy) => !withBodies || (bytes += message.size) - message.size < MAX_LISTED_BYTES;
    const copies = this.#find(namespace, match).slice(0, limit).filter(fits);
    const letters = copies.map((copy): DeadLetter => {
      const { attempt: _attempt, ...envelope } = waitingEnvelopeOf(copy, copy.message.details?.headers);
      const { reason, diedAt, thrown } = deathOf(copy);
      return {
        ...envelope,
        reason,
        error: thrown?.error,
        attempts: copy.attempts,
        diedAt: Math.floor(toSystemTime(diedAt)),
        service: boundTo(copy),
      };
    });
    const bodies = withBodies ? await this.core.segments.read(copies.map(({ message }) => message)) : [];
    // Decoded, a body can take thirty times its bytes. The first is always listed.
    let values = 0;
    const few = (_: unknown, index: number) =>
      (values += bodies[index] ? countValues(bodies[index]) : 0) <= this.core.limits.bodyValues || index === 0;
    return letters.filter(few).map((letter, index) => ({ ...letter, body: readable(bodies[index]) }));
  }

  /** Each goes back to its place in the queue with fresh attempts, and no time limit or session. */
  redrive(namespace: string, match: DeadLetterProfile): number {
    const { addresses, backlog, capacity, dispatcher, outcomes, segments } = this.core;
    const copies = this.#find(namespace, match);
    dispatcher.together(() => {
      for (const copy of copies) {
        const { message } = copy;
        const service = boundTo(copy);
        const { holder } = deathOf(copy);
        if (holder !== undefined) this.core.siblings.untaken(message, holder);
        this.#delete(copy);
        copy.queue = (
          service === undefined
            ? addresses.of(message.route)
            : addresses.get(namespace, { id: service }, message.route.event)
        ).main;
        Object.assign(copy, { state: 'new', attempts: 0, history: 'delivered' });
        outcomes.expiries.cancel(message.details?.expiry);
        if (message.details !== undefined) message.details.expiresAt = 0;
        if (message.details?.sticky !== undefined) {
          capacity.countKept(message, -1);
          unstick(message.details);
          capacity.countKept(message, 1);
        }
        if (message.route.submit && !message.details?.part?.optional) this.core.results.forget(message);
        capacity.count(copy, 1);
        segments.touch(message);
        backlog.enter(copy);
      }
    });
    return copies.length;
  }

  purge(namespace: string, match: DeadLetterProfile): number {
    const copies = this.#find(namespace, match);
    for (const copy of copies) this.#discard(copy);
    return copies.length;
  }

  sweep(): void {
    const { limits, log } = this.core;
    const oldestKept = now() - limits.deadLetterMs;
    this.#discardWhile(this.#copies, (copy) => deathOf(copy).diedAt < oldestKept);
    if (this.#added > 0)
      log.warn({ count: this.#added, code: this.#latest!.code, latest: this.#latest!.message }, 'dead letters');
    if (this.#discarded > 0)
      log.warn({ count: this.#discarded }, 'the oldest dead letters were discarded at their limit');
    this.#added = this.#discarded = 0;
  }

  #find(namespace: string, match: DeadLetterProfile): Copy[] {
    const matches = filterOf(match);
    return [...this.#copies].filter((copy) => copy.message.route.lane.namespace === namespace && matches(copy));
  }

  #notify(copy: Copy): void {
    const death = deathOf(copy);
    const onSeen = () => {
      if (copy.state !== death) return;
      death.noticed = true;
      this.#noticed(copy);
      this.core.segments.touch(copy.message);
    };
    const notify = () => this.notifyNow(copy, death.shown, onSeen);
    const { attachment } = this.core.registry.services.get(copy.message.route.from.id) ?? {};
    const isStillThere = () => this.core.registry.services.get(copy.message.route.from.id)?.attachment === attachment;
    // Until the dead letter is on disk, a crash would bring a stored message back.
    if (!copy.message.route.stored) notify();
    else if (attachment !== undefined) this.core.committer.whenWritten(() => isStillThere() && notify());
  }

  #noticed(copy: Copy): void {
    const { id } = copy.message.route.from;
    const copies = this.#unnoticed.get(id);
    if (copies?.delete(copy) && copies.size === 0) this.#unnoticed.delete(id);
  }

  #trim(namespace: string): void {
    const { deadLetters, deadLetterBytes } = this.core.limits;
    const own = this.#transient.get(namespace)!;
    if (own.copies.size <= deadLetters && own.bytes <= deadLetterBytes) return;
    // A little more than needed, since finding the oldest of a churning Set is slow.
    const most = deadLetters - Math.floor(deadLetters / 1000);
    this.#discardWhile(own.copies, () => own.copies.size > most || own.bytes > deadLetterBytes);
  }

  #discardWhile(copies: Set<Copy>, test: (copy: Copy) => boolean): void {
    for (const copy of copies) {
      if (!test(copy)) return;
      this.#discard(copy);
      this.#discarded++;
    }
  }

  #discard(copy: Copy): void {
    this.#delete(copy);
    this.core.outcomes.discard(copy);
  }

  #delete(copy: Copy): void {
    const { route, size } = copy.message;
    const own = this.#transient.get(route.lane.namespace);
    this.#copies.delete(copy);
    this.core.capacity.dead--;
    this.#stackBytes -= stackBytesOf(copy);
    this.#noticed(copy);
    if (!own?.copies.delete(copy)) return;
    own.bytes -= size + OVERHEAD_BYTES;
    if (own.copies.size === 0) this.#transient.delete(route.lane.namespace);
  }
}

/** A damaged body may be why its message is here, and must not hide the others. */
function readable(body: Span | undefined): unknown {
  try {
    return body && decode(body);
  } catch {
    return undefined;
  }
}

function stackBytesOf(copy: Copy): number {
  const { stack = '', causes = [] } = deathOf(copy).thrown?.error ?? {};
  return causes.reduce((bytes, cause) => bytes + cause.message.length + (cause.stack?.length ?? 0), stack.length);
}

function deathOf(copy: Copy): Death {
  return copy.state as Death;
}
