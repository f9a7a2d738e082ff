import type { Failure } from '../../../sdk/protocol/errors.js';
import { doubtTaskTime } from '../../base/clock.js';
import type { Eventually, RoomRules } from '../../core/model/policy.js';
import { type HookName, hookNames } from '../hook-names.js';
import { isThenable, type Reflex } from '../reflex.js';
import type { Cause } from '../rests.js';

/** One trip through a chain. */
export interface Pass {
  readonly hook: HookName;
  /** Who is to blame if a hook loops. */
  readonly cause: Cause;
  /** The next reflex to call. */
  next(): Reflex | undefined;
  call(reflex: Reflex): unknown;
  /** Takes a result other than `undefined`. Gives the refusal that ends the pass, and throws if it is no verdict. */
  take(result: unknown): Failure | undefined;
}

let lastSerial = 0;

/** A compiled chain. A pass that starts in one generation ends in it, and keeps its reflexes from being disposed. */
export class Generation {
  readonly serial = ++lastSerial;
  readonly with: Record<HookName, Reflex[]>;
  readonly rooms: readonly RoomRules[];
  #holders = 1;

  constructor(readonly reflexes: readonly Reflex[]) {
    const having = (hook: HookName) => reflexes.filter(({ hooks }) => hooks[hook] !== undefined);
    this.with = Object.fromEntries(hookNames.map((hook) => [hook, having(hook)])) as Generation['with'];
    this.rooms = reflexes.flatMap(({ rooms }) => rooms);
    for (const reflex of reflexes) reflex.hold();
  }

  /** Runs a pass, synchronously until a hook returns a promise. Gives the refusal, if there is one. */
  run(pass: Pass): Eventually<Failure | undefined> {
    for (let reflex; (reflex = pass.next()) !== undefined;) {
      doubtTaskTime();
      if (reflex.shadow !== undefined) {
        // Its hooks are stand-ins that see to themselves. What they return is no verdict, and nobody waits for it.
        pass.call(reflex);
        continue;
      }
      try {
        reflex.enter(pass.cause);
        const result = --reflex.stats.untimed < 0 ? timedCall(pass, reflex) : pass.call(reflex);
        if (result === undefined) continue;
        if (isThenable(result)) return this.#await(pass, reflex, result);
        const refusal = take(pass, result, reflex);
        if (refusal !== undefined) return refusal;
      } catch (error) {
        return reflex.failed(pass.hook, error);
      } finally {
        reflex.sandbox.leave(pass.cause);
      }
    }
    return undefined;
  }

  /** The same chain, but that each pass goes through `around`. */
  watchedBy(around: (pass: Pass) => Eventually<Failure | undefined>): Generation {
    const own = { run: around, hold: () => this.hold(), release: () => this.release() };
    return Object.assign(Object.create(this) as Generation, own);
  }

  hold(): void {
    this.#holders++;
  }

  /** The host lets go once, when it retires this generation. */
  release(): void {
    if (--this.#holders > 0) return;
    for (const reflex of this.reflexes) reflex.release();
  }

  async #await(pass: Pass, reflex: Reflex, pending: PromiseLike<unknown>): Promise<Failure | undefined> {
    this.hold();
    try {
      const result = await reflex.inTime(pending);
      reflex.sandbox.leave(pass.cause);
      return (result === undefined ? undefined : take(pass, result, reflex)) ?? this.run(pass);
    } catch (error) {
      reflex.sandbox.leave(pass.cause);
      return reflex.failed(pass.hook, error);
    } finally {
      this.release();
    }
  }
}

function timedCall(pass: Pass, reflex: Reflex): unknown {
  const stop = reflex.stats.time();
  let result: unknown;
  try {
    result = pass.call(reflex);
    return isThenable(result) ? Promise.resolve(result).finally(stop) : result;
  } finally {
    if (!isThenable(result)) stop();
  }
}

function take(pass: Pass, result: unknown, reflex: Reflex): Failure | undefined {
  const refusal = pass.take(result);
  if (refusal !== undefined) reflex.stats.refusals++;
  return refusal;
}

/** A pass through `reflexes` in their order. */
export function passThrough(
  hook: HookName,
  reflexes: readonly Reflex[],
  call: Pass['call'],
  take: Pass['take'],
  cause: Cause,
): Pass {
  let index = 0;
  return { hook, cause, next: () => reflexes[index++], call, take };
}
