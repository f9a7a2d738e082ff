const MAX_KEYS = 100_000;

/** Counts failures in a window that starts with the first. */
export class Throttle {
  constructor(
    /** In the order that their windows end. */
    readonly failures: Map<string, { count: number; until: number }>,
    readonly windowMs: number,
  ) {}

  /** How long `key` must wait now that it has failed `limit` times, or 0. */
  waitMs(key: string, limit: number): number {
    const record = this.failures.get(key);
    return record !== undefined && record.count >= limit ? Math.max(0, record.until - Date.now()) : 0;
  }

  count(key: string, by: 1 | -1): void {
    for (const [oldest, { until }] of this.failures) {
      if (until > Date.now() && this.failures.size < MAX_KEYS) break;
      this.failures.delete(oldest);
    }
    const record = this.failures.get(key) ?? { count: 0, until: Date.now() + this.windowMs };
    record.count += by;
    if (record.count > 0) this.failures.set(key, record);
    else this.failures.delete(key);
  }
}
