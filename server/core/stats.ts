import { now } from '../../sdk/base/time.js';
import type { Totals } from '../../sdk/protocol/admin.js';
import { errorCodes } from '../../sdk/protocol/errors.js';
import type { Copy } from './model/copy.js';
import type { Partition } from './partition.js';

const RECENT_MS = 10_000;
const MAX_RECENT = 4096;
/** Under load, about one acknowledgement is timed in this long. */
const SAMPLE_EVERY_MS = 5;
const MAX_STRIDE = 2048;

/** One timed copy, and how many copies it stands for. */
export interface Sample {
  at: number;
  ms: number;
  weight: number;
}

/** What one server has done since it started, over all the partitions that it has owned. */
export class ServerStats {
  accepted = 0;
  /** Those of `accepted` that went to rooms. */
  readonly published = { guaranteed: 0, transient: 0 };
  /** By error code. The codes that reflexes make up count as `REJECTED`, which bounds it. */
  readonly refusals = new Map<string, number>();
  /** Copies to settle until one is timed. */
  unsampled = 0;
  onLatency: ((ms: number) => void) | undefined = undefined;
  onFailure: ((copy: Copy) => void) | undefined = undefined;
  #stride = 1;
  #weight = 1;
  #recent: Sample[] = [];
  readonly #partitions = new Set<Partition>();
  readonly #retired = { acknowledged: 0, cleared: 0, failed: 0 };

  add(core: Partition): void {
    this.#partitions.add(core);
  }

  retire(core: Partition): void {
    if (this.#partitions.delete(core)) addTo(this.#retired, core.outcomes.counts);
  }

  refuse(code: string): void {
    const known = Object.hasOwn(errorCodes, code) ? code : 'REJECTED';
    this.refusals.set(known, (this.refusals.get(known) ?? 0) + 1);
  }

  sample(acceptedAt: number): void {
    const at = now();
    const ms = Math.max(0, at - acceptedAt);
    const busy = at - (this.#recent.at(-1)?.at ?? 0) < SAMPLE_EVERY_MS;
    this.#stride = busy ? Math.min(this.#stride * 2, MAX_STRIDE) : Math.ceil(this.#stride / 4);
    // At random, or it could be the same receiver of each broadcast.
    this.unsampled = Math.floor(Math.random() * this.#stride);
    if (this.#recent.push({ at, ms, weight: this.#weight }) > MAX_RECENT)
      this.#recent = this.#recent.slice(MAX_RECENT / 2);
    this.#weight = this.unsampled + 1;
    this.onLatency?.(ms);
  }

  /** The latencies sampled lately. */
  latencies(): Sample[] {
    // A burst leaves a long stride behind, which would hide the quiet traffic after it.
    this.#weight -= Math.max(this.unsampled, 0);
    this.unsampled = 0;
    const since = now() - RECENT_MS;
    return this.#recent.filter(({ at }) => at >= since);
  }

  totals(): Totals {
    const ended = { ...this.#retired };
    for (const { outcomes } of this.#partitions) addTo(ended, outcomes.counts);
    return { accepted: this.accepted, refused: [...this.refusals.values()].reduce((a, b) => a + b, 0), ...ended };
  }
}

/** Adds each of the counts that `sum` has. */
export function addTo<Key extends string>(sum: Record<Key, number>, counts: NoInfer<Record<Key, number>>): void {
  for (const key of Object.keys(sum) as Key[]) sum[key] += counts[key];
}
