import timers from 'node:timers';
import timerPromises from 'node:timers/promises';
import { now } from '../../sdk/base/time.js';
import { unlimitedAbort } from '../base/abort.js';
import type { Surroundings } from './bundle/bundle.js';
import { LOOP_GUARD } from './bundle/loops.js';

/** Reading the clock on every iteration would slow a tight loop many times over. */
const ITERATIONS_PER_CHECK = 16;
/** After this many stopped loops within `REST_MS`, a reflex is refused at once for that long. */
const STRIKES = 3;
const REST_MS = 10_000;

type Callback = (...args: unknown[]) => unknown;

/** Stands between one version of a reflex and the process: bounds its loops, and owns its timers. */
export class Sandbox {
  /** How long it may block the server. */
  limitMs: number;
  #iterations = 0;
  #blockingSince = 0;
  #resetDue = false;
  #stoppedAt: number[] = [];
  #restUntil = 0;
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

  /** Comes before each call into the reflex. Throws while it rests, or a flood of bad messages would block for ever. */
  enter(): void {
    this.#blockingSince = 0;
    if (this.#restUntil === 0) return;
    if (this.#restUntil > now())
      throw new Error(`it rests for ${REST_MS} ms, after ${STRIKES} loops that had to be stopped`);
    this.#restUntil = 0;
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
      this.enter();
      const result = callback(...args);
      if (result instanceof Promise) result.catch(this.onError);
    } catch (error) {
      this.onError(error);
    }
  }

  readonly #onIteration = (): void => {
    if (++this.#iterations < ITERATIONS_PER_CHECK) return;
    const time = now();
    if (this.#blockingSince === 0) this.#startBlocking(time);
    if (time - this.#blockingSince > this.limitMs) this.#stop(time);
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
    });
  }

  /** `#iterations` stays high, so a loop that catches this is stopped again on its very next iteration. */
  #stop(time: number): never {
    if (this.#stoppedAt.at(-1) === undefined || this.#stoppedAt.at(-1)! < this.#blockingSince) {
      this.#stoppedAt = [...this.#stoppedAt.filter((at) => time - at < REST_MS), time];
      if (this.#stoppedAt.length >= STRIKES) this.#restUntil = time + REST_MS;
    }
    throw new Error(`a loop blocked the server for more than ${this.limitMs} ms, and was stopped`);
  }
}
