import timers from 'node:timers';
import timerPromises from 'node:timers/promises';
import { unlimitedAbort } from '../base/abort.js';
import type { Surroundings } from './bundle/script.js';
import { LOOP_GUARD } from './bundle/loops.js';
import { type Cause, Rests } from './rests.js';
import { runTime } from './run-time.js';

/** Reading the clock on every iteration would slow a tight loop many times over. */
const ITERATIONS_PER_CHECK = 16;

type Callback = (...args: unknown[]) => unknown;

/** Stands between one version of a reflex and the process: bounds its loops, and owns its timers. */
export class Sandbox {
  /** How long it may block the server. */
  limitMs: number;
  readonly rests = new Rests();
  #iterations = 0;
  #blockingSince = 0;
  #resetDue = false;
  /** A loop has been stopped in this turn of the event loop, and the call that it was part of has not yet ended. */
  #stopped = false;
  /** Ends the waits of `timers/promises`. */
  #waits = unlimitedAbort();
  readonly #timeouts = new Set<NodeJS.Timeout>();
  readonly #immediates = new Set<NodeJS.Immediate>();

  constructor(
    limitMs: number,
    readonly onError: (error: unknown) => void,
  ) {
    this.limitMs = limitMs;
  }

  /** Ends the timers that there are. New ones still run, which `dispose` may need. */
  clearTimers(reason: Error): void {
    for (const timeout of this.#timeouts) clearTimeout(timeout);
    for (const immediate of this.#immediates) clearImmediate(immediate);
    this.#waits.abort(reason);
    this.#waits = unlimitedAbort();
  }

  /** No timer runs after this. */
  end(reason: Error): void {
    this.clearTimers(reason);
    this.#waits.abort(reason);
  }

  /** Comes before each call into the reflex. Throws if it rests, or a flood of bad messages would block for ever. */
  enter(cause: Cause): void {
    this.#blockingSince = 0;
    this.rests.check(cause);
  }

  /** Comes when a call returns, and again when its promise settles. It blames also if the reflex caught the error. */
  leave(cause: Cause): void {
    // Another call may resume in this same turn, and must not be charged with this one's time.
    this.#blockingSince = 0;
    if (!this.#stopped) return;
    this.#stopped = false;
    this.rests.strike(cause);
  }

  surroundings(): Surroundings {
    const clear = (timeout: NodeJS.Timeout) => {
      this.#timeouts.delete(timeout);
      clearTimeout(timeout);
    };
    const sleep = (ms?: number, value?: unknown, options?: object) =>
      timerPromises.setTimeout(ms, value, { signal: this.#waits.signal, ...options });
    const own = {
      setTimeout: Object.assign(
        (callback: Callback, ms?: number, ...args: unknown[]) => {
          const timeout = setTimeout(() => {
            this.#timeouts.delete(timeout);
            if (!this.#ended) this.#fire(callback, args);
          }, ms);
          return this.#keep(timeout);
        },
        { [Symbol.for('nodejs.util.promisify.custom')]: sleep },
      ),
      setInterval: (callback: Callback, ms?: number, ...args: unknown[]) =>
        this.#keep(setInterval(() => this.#fire(callback, args), ms)),
      setImmediate: (callback: Callback, ...args: unknown[]) => {
        const immediate = setImmediate(() => {
          this.#immediates.delete(immediate);
          this.#fire(callback, args);
        });
        if (this.#ended) clearImmediate(immediate);
        else this.#immediates.add(immediate);
        return immediate;
      },
      clearTimeout: clear,
      clearInterval: clear,
      clearImmediate: (immediate: NodeJS.Immediate) => {
        this.#immediates.delete(immediate);
        clearImmediate(immediate);
      },
    };
    const ownPromises = {
      ...timerPromises,
      setTimeout: sleep,
      setInterval: (ms?: number, value?: unknown, options?: object) =>
        timerPromises.setInterval(ms, value, { signal: this.#waits.signal, ...options }),
    };
    const asModule = (exports: object) => ({ ...exports, default: exports });
    return {
      globals: {
        ...own,
        queueMicrotask: (callback: Callback) => queueMicrotask(() => this.#fire(callback, [])),
        [LOOP_GUARD]: this.#onIteration,
      },
      modules: { timers: asModule({ ...timers, ...own }), 'timers/promises': asModule(ownPromises) },
    };
  }

  get #ended(): boolean {
    return this.#waits.signal.aborted;
  }

  #keep(timeout: NodeJS.Timeout): NodeJS.Timeout {
    if (this.#ended) clearTimeout(timeout);
    else this.#timeouts.add(timeout);
    return timeout;
  }

  #fire(callback: Callback, args: unknown[]): void {
    try {
      this.enter(callback);
      const result = callback(...args);
      if (result instanceof Promise) result.catch(this.onError);
    } catch (error) {
      this.onError(error);
    } finally {
      this.leave(callback);
    }
  }

  readonly #onIteration = (): void => {
    if (++this.#iterations < ITERATIONS_PER_CHECK) return;
    const time = runTime();
    if (this.#blockingSince === 0) this.#startBlocking(time);
    if (time - this.#blockingSince > this.limitMs) this.#stop();
    this.#iterations = 0;
  };

  /** Only a turn of the event loop ends the blocking, so a loop of settled promises is stopped too. */
  #startBlocking(time: number): void {
    this.#blockingSince = time;
    if (this.#resetDue) return;
    this.#resetDue = true;
    setImmediate(() => {
      this.#resetDue = false;
      this.#blockingSince = 0;
      this.#stopped = false;
    });
  }

  /** `#iterations` stays high, so a loop that catches this is stopped again on its very next iteration. */
  #stop(): never {
    this.#stopped = true;
    throw new Error(`a loop blocked the server for more than ${this.limitMs} ms, and was stopped`);
  }
}
