/** The two clocks are read one after the other, so a smaller difference between them means nothing. */
const CLOCK_NOISE_MS = 250;

let origin = performance.timeOrigin;

/**
 * Milliseconds since 1970 that never go back. The steady clock stops while the machine sleeps, so this catches up with
 * the system clock. A system clock that is set forward looks the same.
 */
export function now(): number {
  const system = Date.now();
  const steady = performance.now();
  if (system - steady > origin + CLOCK_NOISE_MS) origin = system - steady;
  return origin + steady;
}

/** How far `now()` is ahead of a system clock that has been set back. Other processes know only the system clock. */
export function clockLead(): number {
  const leadMs = now() - Date.now();
  return leadMs > CLOCK_NOISE_MS ? leadMs : 0;
}

/** For a time by `now()` that is to be stored or shown. 0 stays 0, since it stands for no time. */
export function toSystemTime(time: number): number {
  return time && time - clockLead();
}

export function fromSystemTime(time: number): number {
  return time && time + clockLead();
}

/** A timer fires at once when asked for more than this. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** Resolves when `promise` settles or `ms` have passed, to whether it settled. */
export function within(ms: number, promise: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, Math.min(Math.max(ms, 0), MAX_TIMER_MS), false);
    const settled = () => {
      clearTimeout(timer);
      resolve(true);
    };
    promise.then(settled, settled);
  });
}

/** Lets callers wait until something holds. Whoever changes that something calls `check`. */
export class Conditions {
  #waiting: { holds(): boolean; resolve(): void }[] = [];

  until(holds: () => boolean): Promise<void> {
    return new Promise((resolve) => (holds() ? resolve() : this.#waiting.push({ holds, resolve })));
  }

  /** Like `until`, but gives up after `ms`. */
  async within(ms: number, holds: () => boolean): Promise<void> {
    let late = false;
    late = !(await within(
      ms,
      this.until(() => late || holds()),
    ));
    if (late) this.check();
  }

  check(): void {
    if (this.#waiting.length === 0) return;
    for (const waiter of this.#waiting.splice(0)) {
      if (waiter.holds()) waiter.resolve();
      else this.#waiting.push(waiter);
    }
  }
}
