import { now } from '../../../sdk/base/time.js';
import { type Failure, failure } from '../../../sdk/protocol/errors.js';
import { taskTime } from '../../base/clock.js';
import type { Committer } from '../../store/committer.js';
import type { Copy, DeadLetterInfo, Thrown } from '../model/copy.js';
import { Filter } from '../model/filter.js';
import type { Runtime } from '../model/runtime.js';
import { OVERHEAD_BYTES } from '../model/segment.js';
import type { Service } from '../model/service.js';
import type { Segments } from '../persistence/segments.js';
import type { Capacity } from '../queues/capacity.js';
import type { CopyStates } from '../queues/copy-states.js';
import type { Registry } from '../registry/registry.js';

const DISCARDS_PER_SWEEP = 20_000;
/** The texts of failures are bounded by this part of `limits.memoryBytes`, since any number of waiting messages may fail. */
const TEXTS_SHARE = 4;
const SHORT_TEXT = 100;

interface Deps extends Runtime {
  readonly committer: Committer;
  readonly capacity: Capacity;
  readonly copies: CopyStates;
  readonly registry: Registry;
  readonly segments: Segments;
}

/** Copies that have failed. Each stays in its message's segment, so dead-lettering and redriving move no body. */
export class DeadLetters {
  /** Those in memory, and a time that none of them is older than. */
  readonly #copies = new Set<Copy>();
  #oldest = Infinity;
  /** By the id of a sender that has not heard of them yet. */
  readonly #unnotified = new Map<string, Set<Copy>>();
  /** Those of transient mail, oldest first. By namespace, so that one's failures discard none of another's. */
  readonly #transient = new Map<string, { copies: Set<Copy>; bytes: number }>();
  #textBytes = 0;
  /** Since the last sweep, which logs them: a line for each would cost more than the failure. */
  #added = 0;
  #discarded = 0;
  #latest: Failure | undefined;

  constructor(readonly deps: Deps) {}

  get size(): number {
    return this.deps.capacity.dead;
  }

  get textBytes(): number {
    return this.#textBytes;
  }

  /** Cuts a failure's texts short once those that are kept fill their share of the memory. */
  truncated(reason: Failure, thrown: Thrown | undefined): [Failure, Thrown | undefined] {
    if (this.#textBytes < this.deps.limits.memoryBytes / TEXTS_SHARE) return [reason, thrown];
    // Copied, since a slice would keep the whole text alive.
    const cut = (text: string) => Buffer.from(text.slice(0, SHORT_TEXT)).toString();
    const error = thrown?.error && {
      message: cut(thrown.error.message),
      code: thrown.error.code && cut(thrown.error.code),
    };
    return [failure(reason.code, cut(reason.message), { ...reason, handlerCode: error?.code }), { ...thrown, error }];
  }

  add(copy: Copy): void {
    this.restore(copy);
    this.#added++;
    this.#latest = infoOf(copy).reason;
    if (!infoOf(copy).noticed) this.#notify(copy);
    if (!copy.message.route.stored) this.#trim(copy.message.route.lane.namespace);
  }

  restore(copy: Copy): void {
    const { route, size } = copy.message;
    this.#copies.add(copy);
    this.#oldest = Math.min(this.#oldest, infoOf(copy).diedAt);
    this.#textBytes += textBytesOf(copy);
    if (!route.stored) {
      const own = this.#transient.get(route.lane.namespace) ?? { copies: new Set<Copy>(), bytes: 0 };
      own.copies.add(copy);
      own.bytes += size + OVERHEAD_BYTES;
      this.#transient.set(route.lane.namespace, own);
    }
    if (!infoOf(copy).noticed)
      this.#unnotified.set(route.from.id, (this.#unnotified.get(route.from.id) ?? new Set<Copy>()).add(copy));
  }

  /** For one that has been paged in. */
  resume(copy: Copy): void {
    this.restore(copy);
    if (this.#isTooOld(copy)) this.#expire(copy);
    else if (!infoOf(copy).noticed) this.#notify(copy);
  }

  /** Whether its sender is here and has yet to see the notice. */
  isTelling(copy: Copy): boolean {
    return (
      !infoOf(copy).noticed && this.deps.registry.services.get(copy.message.route.from.id)?.attachment !== undefined
    );
  }

  /** Tells a sender that has just connected what failed while it was away. */
  notifyAll(sender: Service): void {
    for (const copy of this.#unnotified.get(sender.id) ?? []) this.#notify(copy);
  }

  notifyNow({ message: { id, route } }: Copy, reason: Failure, onSeen?: () => void): void {
    const sender = this.deps.registry.services.get(route.from.id);
    if (sender === undefined || sender.draining) return;
    sender.attachment?.link.notify('undeliverable', { id, event: route.event, to: route.params.to, reason }, onSeen);
  }

  sweep(): void {
    const { limits, log } = this.deps;
    if (this.#oldest <= now() - limits.deadLetterMs) {
      this.#oldest = Infinity;
      for (const copy of this.#copies) {
        if (this.#isTooOld(copy) && this.#discarded < DISCARDS_PER_SWEEP) this.#expire(copy);
        else this.#oldest = Math.min(this.#oldest, infoOf(copy).diedAt);
      }
    }
    if (this.#added > 0)
      log.warn({ count: this.#added, code: this.#latest!.code, latest: this.#latest!.message }, 'dead letters');
    if (this.#discarded > 0)
      log.warn({ count: this.#discarded }, 'the oldest dead letters were discarded at their limit');
    this.#added = this.#discarded = 0;
  }

  /** Among those in memory. */
  find(namespace: string, filter: Filter): Copy[] {
    return [...this.#copies].filter((copy) => copy.message.route.lane.namespace === namespace && filter.matches(copy));
  }

  #notify(copy: Copy): void {
    const info = infoOf(copy);
    const onSeen = () => {
      if (copy.state !== info) return;
      info.noticed = true;
      this.#markNotified(copy);
      this.deps.segments.touch(copy.message);
      this.deps.segments.waiting.add(copy.message.segment);
    };
    const notify = () => this.notifyNow(copy, info.shown, onSeen);
    const { attachment } = this.deps.registry.services.get(copy.message.route.from.id) ?? {};
    const isStillThere = () => this.deps.registry.services.get(copy.message.route.from.id)?.attachment === attachment;
    // Until the dead letter is on disk, a crash would bring a stored message back.
    if (!copy.message.route.stored) notify();
    else if (attachment !== undefined) this.deps.committer.whenWritten(() => isStillThere() && notify());
  }

  #markNotified(copy: Copy): void {
    const { id } = copy.message.route.from;
    const copies = this.#unnotified.get(id);
    if (copies?.delete(copy) && copies.size === 0) this.#unnotified.delete(id);
  }

  #trim(namespace: string): void {
    const { deadLetters, deadLetterBytes } = this.deps.limits;
    const own = this.#transient.get(namespace)!;
    if (own.copies.size <= deadLetters && own.bytes <= deadLetterBytes) return;
    // A little more than needed, since finding the oldest of a churning Set is slow.
    const most = deadLetters - Math.floor(deadLetters / 1000);
    for (const copy of own.copies) {
      if (own.copies.size <= most && own.bytes <= deadLetterBytes) return;
      this.#expire(copy);
    }
  }

  #isTooOld(copy: Copy): boolean {
    return infoOf(copy).diedAt <= taskTime() - this.deps.limits.deadLetterMs;
  }

  #expire(copy: Copy): void {
    this.discard(copy);
    this.#discarded++;
  }

  discard(copy: Copy): void {
    this.remove(copy);
    this.deps.copies.set(copy, 'ended');
  }

  /** Takes it off the list, and leaves its state to the caller. */
  remove(copy: Copy): DeadLetterInfo {
    const { route, size } = copy.message;
    const own = this.#transient.get(route.lane.namespace);
    this.#copies.delete(copy);
    this.#textBytes -= textBytesOf(copy);
    this.#markNotified(copy);
    if (own?.copies.delete(copy)) own.bytes -= size + OVERHEAD_BYTES;
    if (own?.copies.size === 0) this.#transient.delete(route.lane.namespace);
    return infoOf(copy);
  }
}

function textBytesOf(copy: Copy): number {
  const { reason, thrown } = infoOf(copy);
  const errors = thrown?.error === undefined ? [] : [thrown.error, ...(thrown.error.causes ?? [])];
  const texts = errors.flatMap(({ message, code = '', stack = '' }) => [message, code, stack]);
  return texts.reduce((bytes, text) => bytes + text.length, reason.message.length);
}

export function infoOf(copy: Copy): DeadLetterInfo {
  return copy.state as DeadLetterInfo;
}
