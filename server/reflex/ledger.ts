import type { Metrics } from './api.js';

const MAX_METRICS = 256;

export interface ReflexStatus {
  name: string;
  /** Changes with its code. */
  version: string;
  /** Over all of its versions since the server started. */
  calls: number;
  refusals: number;
  failures: number;
  metrics: Record<string, number>;
}

/** What one entry keeps from version to version. */
export class Ledger {
  readonly state: Record<string, unknown> = {};
  calls = 0;
  refusals = 0;
  failures = 0;
  readonly values = new Map<string, number>();

  readonly metrics: Metrics = {
    count: (name, by = 1) => this.metrics.set(name, (this.values.get(name) ?? 0) + by),
    set: (name, value) => {
      if (!this.values.has(name) && (this.values.size >= MAX_METRICS || !/^[a-z_]\w{0,63}$/i.test(name))) {
        throw new Error(`a reflex has at most ${MAX_METRICS} metrics, named with letters, digits and "_"`);
      }
      this.values.set(name, value);
    },
  };
}
