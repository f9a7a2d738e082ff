import { MAX_TIMER_MS } from '../../../../sdk/base/time.js';

type Wake<T> = (value?: T) => void;

/** Callers that wait for news under a key. */
export class Waits<T> {
  readonly #byKey = new Map<string, Set<Wake<T>>>();
  /** A signal gets one listener for all its waits, since adding one searches all the others. */
  readonly #bySignal = new WeakMap<AbortSignal, Set<Wake<T>>>();

  /** Resolves to what `wake` is given, or to nothing once `timeoutMs` has passed or `signal` has aborted. */
  for(key: string, timeoutMs: number, signal: AbortSignal): Promise<T | undefined> {
    const ofKey = this.#byKey.get(key) ?? new Set();
    const ofSignal = this.#bySignal.get(signal) ?? this.#listenTo(signal);
    return new Promise((resolve) => {
      const wake: Wake<T> = (value) => {
        clearTimeout(timer);
        ofSignal.delete(wake);
        if (ofKey.delete(wake) && ofKey.size === 0) this.#byKey.delete(key);
        resolve(value);
      };
      const timer = setTimeout(wake, Math.min(timeoutMs, MAX_TIMER_MS));
      ofSignal.add(wake);
      this.#byKey.set(key, ofKey.add(wake));
    });
  }

  wake(key: string, value: T | undefined): void {
    for (const wake of this.#byKey.get(key) ?? []) wake(value);
  }

  #listenTo(signal: AbortSignal): Set<Wake<T>> {
    const waits = new Set<Wake<T>>();
    signal.addEventListener('abort', () => waits.forEach((wake) => wake()));
    this.#bySignal.set(signal, waits);
    return waits;
  }
}
