import { Lru } from '../../../../sdk/base/lru.js';
import { now } from '../../../../sdk/base/time.js';
import type { Span } from '../../../../sdk/protocol/bytes.js';
import { decode } from '../../../../sdk/protocol/decode.js';
import type { FollowedResult } from '../../../../sdk/protocol/jobs.js';
import { type Copy, LiveLease } from '../../model/copy.js';

const MAX_JOBS = 1024;
const MAX_UPDATES = 64;
const MAX_BYTES = 16 * 1024;

type Update = [serial: number, value: Span];

/** The last progress of the jobs that somebody follows, so that little is lost between two calls of `result`. */
export class ProgressLog {
  readonly #byJob = new Lru<string, Update[]>(MAX_JOBS);
  /** It follows the clock, so that a caller can go on with the next owner of the store. */
  #lastSerial = 0;

  /** Returns the serial of the update. */
  add(id: string, value: Span): number {
    const serial = (this.#lastSerial = Math.max(this.#lastSerial + 1, Math.floor(now() * 1000)));
    const updates = this.#byJob.get(id);
    updates?.push([serial, value]);
    while (updates !== undefined && isTooLong(updates)) updates.shift();
    return serial;
  }

  /** Returns the serial to go on from. A caller that has seen nothing begins with the latest value. */
  follow(id: string, seen: number, copy: Copy | undefined): number {
    if (copy !== undefined && this.#byJob.get(id) === undefined) this.#byJob.set(id, []);
    return seen || (latestOf(copy)?.[0] ?? this.#lastSerial + 1) - 1 || 1;
  }

  since(id: string, seen: number, copy: Copy | undefined): Required<Pick<FollowedResult, 'updates' | 'seen'>> {
    const logged = (this.#byJob.get(id) ?? []).filter(([serial]) => serial > seen);
    const latest = latestOf(copy);
    if (logged.length === 0 && latest !== undefined && latest[0] > seen) logged.push(latest);
    return { updates: logged.map(([, value]) => decode(value)), seen: logged.at(-1)?.[0] ?? seen };
  }
}

function latestOf(copy: Copy | undefined): Update | undefined {
  const lease = copy?.state;
  return lease instanceof LiveLease && lease.progress ? [lease.progressSerial, lease.progress] : undefined;
}

function isTooLong(updates: Update[]): boolean {
  const bytes = updates.reduce((sum, [, value]) => sum + value.length, 0);
  return updates.length > (bytes > MAX_BYTES ? 1 : MAX_UPDATES);
}
