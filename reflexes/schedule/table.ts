import { type OptionError, ReflexError, type Storage } from 'reflexmq/reflex';
import type { NamedSchedule, Schedule } from './options.js';
import { checkTiming, Slots } from './slots.js';

const MAX_ADDED = 1000;
const ADDED = 'added ';
const HISTORY = 'history ';

/** What is remembered of one schedule's slots and jobs. */
export interface History {
  /** What `nextRunAt` was worked out from. */
  timing: string;
  nextRunAt: number;
  lastRun?: { id: string; at: number } | undefined;
  runs: number;
  skipped: number;
  /** Why the server refused the latest job, if it did. */
  error?: string | undefined;
}

/** The schedules of reflexes.json, those that were added, and their histories. A cluster's servers share the last two. */
export class Table {
  readonly configured: Map<string, Schedule>;

  constructor(
    configured: Record<string, Schedule>,
    readonly storage: Storage,
  ) {
    this.configured = new Map(Object.entries(configured));
    for (const [name, schedule] of this.configured) checkTiming(schedule, ['schedules', name]);
  }

  /** In the order of their names. */
  all(): NamedSchedule[] {
    const names = new Set([...this.configured.keys(), ...this.#namesUnder(ADDED)]);
    return [...names].sort().map((name) => this.get(name));
  }

  get(name: string): NamedSchedule {
    const schedule = this.#find(name);
    if (schedule === undefined) throw new ReflexError('NOT_FOUND', `no schedule is named "${name}"`);
    return { name, ...schedule };
  }

  /** Replaces one that was added under the same name. */
  async add({ name, ...schedule }: NamedSchedule): Promise<void> {
    this.#refuseConfigured(name);
    try {
      checkTiming(schedule, [name]);
    } catch (error) {
      throw new ReflexError('INVALID_ARGUMENT', (error as OptionError).message);
    }
    if (this.#find(name) === undefined && this.#namesUnder(ADDED).length >= MAX_ADDED)
      throw new ReflexError('CAPACITY_EXCEEDED', `at most ${MAX_ADDED} schedules can be added. Remove one first.`);
    await this.storage.set(ADDED + name, schedule);
    await this.historyOf({ name, ...schedule });
  }

  /** Resolves to whether there was one. */
  async remove(name: string): Promise<boolean> {
    this.#refuseConfigured(name);
    if (this.#find(name) === undefined) return false;
    await Promise.all([this.storage.delete(ADDED + name), this.storage.delete(HISTORY + name)]);
    return true;
  }

  /** A schedule that is new, or whose timing has changed, starts from now. */
  async historyOf(schedule: NamedSchedule): Promise<History> {
    const stored = this.stored(schedule.name);
    const timing = JSON.stringify([schedule.cron, schedule.timeZone, schedule.everyMs]);
    if (stored?.timing === timing) return stored;
    const history = { runs: 0, skipped: 0, ...stored, timing, nextRunAt: new Slots(schedule).after(Date.now()) };
    await this.save(schedule.name, history);
    return history;
  }

  stored(name: string): History | undefined {
    return this.storage.get(HISTORY + name) as History | undefined;
  }

  save(name: string, history: History): Promise<void> {
    return this.storage.set(HISTORY + name, history);
  }

  /** Or one that came back to reflexes.json would run for the slots that passed meanwhile. */
  async forgetRemoved(): Promise<void> {
    const removed = this.#namesUnder(HISTORY).filter((name) => this.#find(name) === undefined);
    await Promise.all(removed.map((name) => this.storage.delete(HISTORY + name)));
  }

  #find(name: string): Schedule | undefined {
    return this.configured.get(name) ?? (this.storage.get(ADDED + name) as Schedule | undefined);
  }

  #namesUnder(prefix: string): string[] {
    return this.storage.keys().flatMap((key) => (key.startsWith(prefix) ? [key.slice(prefix.length)] : []));
  }

  #refuseConfigured(name: string): void {
    if (this.configured.has(name))
      throw new ReflexError('REJECTED', `the schedule "${name}" is in reflexes.json. Change or remove it there.`);
  }
}
