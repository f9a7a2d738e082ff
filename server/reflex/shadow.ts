import type { Decision, ShadowSample, ShadowStatus } from '../../sdk/protocol/admin.js';
import { messageOf } from '../../sdk/protocol/errors.js';
import type { Eventually } from '../core/model/policy.js';
import type { Hooks } from './api.js';
import { isThenable, type Reflex } from './reflex.js';
import { findingIn, type ShadowedHook, shadowedHooks, subjectOf } from './shadow-findings.js';

const MAX_PENDING = 100;
/** For each of the three counts, so that a flood of one kind does not push a rare failure out. */
const MAX_SAMPLES = 10;
/** Nobody is refused when a shadow rests, so it rests for everybody at once. */
const EVERYBODY = 'everybody';

const counters: Partial<Record<Decision, 'refused' | 'changed' | 'failed'>> = {
  rejected: 'refused',
  changed: 'changed',
  forwarded: 'changed',
  failed: 'failed',
};

/** What one call of a shadow's hook would have done. */
export interface Trial {
  decision: Decision;
  detail?: string | undefined;
  tookMs: number;
}

/** Runs the hooks of an entry with `"shadow": true`, and notes what they would have done. */
export class Shadow {
  /** What `setup` returned. The rest of the server sees only the stand-ins. */
  hooks: Hooks = {};
  #pending = 0;
  readonly #counts = { refused: 0, changed: 0, failed: 0, skipped: 0 };
  readonly #samples = { refused: [], changed: [], failed: [] } as Record<string, ShadowSample[]>;

  constructor(readonly reflex: Reflex) {}

  /**
   * Gives stand-ins for the hooks that a shadow may have, and leaves out all else, so a new key of `Hooks` is ignored
   * until it is listed. A stand-in never throws or rejects. It gives a `Trial`, or nothing if the call was skipped.
   */
  adopt(hooks: Hooks): Hooks {
    this.hooks = hooks;
    const standIns = shadowedHooks
      .filter((hook) => hooks[hook] !== undefined)
      .map((hook) => [hook, (...args: unknown[]) => this.#try(hook, args)] as const);
    return { ...Object.fromEntries(standIns), ignoresBodies: hooks.ignoresBodies, dispose: () => hooks.dispose?.() };
  }

  status(): ShadowStatus {
    const samples = Object.values(this.#samples).flat();
    return { ...this.#counts, samples: samples.sort((a, b) => b.at - a.at) };
  }

  #try(hook: ShadowedHook, args: unknown[]): Eventually<Trial> | undefined {
    const { reflex, hooks } = this;
    if (this.#pending >= MAX_PENDING || reflex.sandbox.rests.has(EVERYBODY)) {
      this.#counts.skipped++;
      return undefined;
    }
    const startedAt = performance.now();
    const note = (decision: Decision, detail?: string) => this.#note(hook, args, decision, detail, startedAt);
    const failed = (error: unknown) => {
      reflex.failed(hook, error);
      return note('failed', messageOf(error));
    };
    try {
      reflex.enter(EVERYBODY);
      const result: unknown = Reflect.apply(hooks[hook]!, hooks, args);
      if (!isThenable(result)) return note(...findingIn(hook, args, result));
      return this.#await(result)
        .then((settled) => note(...findingIn(hook, args, settled)))
        .catch(failed);
    } catch (error) {
      return failed(error);
    } finally {
      reflex.sandbox.leave(EVERYBODY);
    }
  }

  async #await(result: PromiseLike<unknown>): Promise<unknown> {
    const { reflex } = this;
    this.#pending++;
    reflex.hold();
    try {
      return await reflex.inTime(result);
    } finally {
      reflex.sandbox.leave(EVERYBODY);
      this.#pending--;
      reflex.release();
    }
  }

  #note(hook: ShadowedHook, args: unknown[], decision: Decision, said: string | undefined, startedAt: number): Trial {
    const tookMs = performance.now() - startedAt;
    const detail = said?.slice(0, 1000);
    const counter = counters[decision];
    this.reflex.stats.timeMs += tookMs;
    if (counter !== undefined) {
      this.#counts[counter]++;
      const samples = this.#samples[counter]!;
      samples.unshift({ at: Date.now(), hook, decision, detail, ...subjectOf(hook, args) });
      samples.splice(MAX_SAMPLES);
    }
    return { decision, detail, tookMs };
  }
}
