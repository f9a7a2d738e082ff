const startedAt = performance.timeOrigin;

/** Milliseconds since 1970 that never jump when the system clock is set. */
export function now(): number {
  return startedAt + performance.now();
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
