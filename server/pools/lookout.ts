import { Conditions } from '../../sdk/base/time.js';
import type { Sighting } from './stand-in.js';

/** What a pool last saw of its service, and those who wait for it to see something else. */
export class Lookout {
  readonly conditions = new Conditions();
  sighting: Sighting = { standIn: undefined, instances: [], own: [] };
  stopped = false;
  #looks = 0;

  see(sighting: Sighting): void {
    this.sighting = sighting;
    this.#looks++;
  }

  /** Resolves once `holds` does on a look that began after this call, or the pool stops. */
  until(holds: () => boolean): Promise<void> {
    const fresh = this.#looks + 2;
    return this.conditions.until(() => this.stopped || (this.#looks >= fresh && holds()));
  }

  stop(): void {
    this.stopped = true;
    this.conditions.check();
  }
}
