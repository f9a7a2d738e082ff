import { Conditions } from '../../sdk/base/time.js';
import type { LoadSnapshot } from './standby.js';

/** The latest snapshot of a pool's load, and those who wait for it to change. */
export class LoadMonitor {
  readonly conditions = new Conditions();
  snapshot: LoadSnapshot = { standbyInfo: undefined, instances: [], own: [] };
  stopped = false;
  #snapshots = 0;

  see(snapshot: LoadSnapshot): void {
    this.snapshot = snapshot;
    this.#snapshots++;
  }

  /** Resolves once `holds` does on a snapshot that began after this call, or the pool stops. */
  until(holds: () => boolean): Promise<void> {
    const fresh = this.#snapshots + 2;
    return this.conditions.until(() => this.stopped || (this.#snapshots >= fresh && holds()));
  }

  stop(): void {
    this.stopped = true;
    this.conditions.check();
  }
}
