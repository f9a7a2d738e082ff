import type { JobStatus } from 'reflexmq';
import { type Context, ReflexError } from 'reflexmq/reflex';
import type { NamedSchedule, Options } from './options.js';
import { Slots } from './slots.js';
import type { History, Table } from './table.js';

const RETRY_MS = 1000;

/** What the versions of one entry share, so that a reload neither doubles nor misses a slot. */
interface Shared {
  /** Earlier slots passed while this server did not run. */
  startedAt: number;
  /** Resolves once the work so far is done. */
  idle: Promise<unknown>;
}

/** Turns slots into jobs. */
export class Scheduler {
  /** Until then there is nothing to do. */
  dueAt = 0;
  readonly #shared: Shared;

  constructor(
    readonly context: Context<Options>,
    readonly table: Table,
  ) {
    this.#shared = (context.state.shared ??= { startedAt: Date.now(), idle: Promise.resolve() }) as Shared;
  }

  /** Runs `work` after all earlier work, since each reads a history, waits, and writes it back. */
  inTurn<T>(work: () => Promise<T>): Promise<T> {
    const done = this.#shared.idle.then(work);
    this.#shared.idle = done.catch(() => {});
    return done;
  }

  async runDue(): Promise<void> {
    this.dueAt = Infinity;
    const keepingOn = (name: string | undefined) => (error: Error) => {
      this.context.log.warn({ schedule: name, reason: error.message }, 'a schedule is held up, and is tried again');
      return Date.now() + RETRY_MS;
    };
    const times = await Promise.all([
      ...this.table.all().map((schedule) => this.#advance(schedule).catch(keepingOn(schedule.name))),
      this.table.forgetRemoved().then(() => Infinity, keepingOn(undefined)),
    ]);
    // A change may have come meanwhile.
    this.dueAt = Math.min(this.dueAt, ...times);
  }

  /** Submits a job outside of the slots. Resolves to its id. */
  async runNow(schedule: NamedSchedule): Promise<string> {
    const history = await this.table.historyOf(schedule);
    if (await this.#wouldOverlap(schedule, history)) {
      const problem = `the last job of "${schedule.name}" has not ended. Wait for it, or cancel ${history.lastRun!.id}.`;
      throw new ReflexError('REJECTED', problem);
    }
    const ran = await this.#submit(schedule, history, Date.now());
    await this.table.save(schedule.name, ran);
    return ran.lastRun!.id;
  }

  /** Undefined once its result is no longer kept. */
  async stateOf(id: string): Promise<JobStatus['state'] | undefined> {
    try {
      return (await this.context.status(id)).state;
    } catch (error) {
      if ((error as ReflexError).code === 'NOT_FOUND') return undefined;
      throw error;
    }
  }

  /** Gives at most one job for all the slots that have passed. Resolves to the next slot. */
  async #advance(schedule: NamedSchedule): Promise<number> {
    const { name, missed } = schedule;
    const before = await this.table.historyOf(schedule);
    const now = Date.now();
    if (before.nextRunAt > now) return before.nextRunAt;

    const slots = new Slots(schedule);
    // The earliest slot: a server may have submitted it and died before it saved, and then the idempotency key matches.
    const slot = missed === 'skip' ? Math.max(before.nextRunAt, slots.after(this.#shared.startedAt)) : before.nextRunAt;
    const runs = slot <= now && !(await this.#wouldOverlap(schedule, before));
    const after = runs ? await this.#submitSlot(schedule, before, slot) : before;
    const skipped = slots.count(before.nextRunAt, now) - (after.runs - before.runs);
    const nextRunAt = slots.after(now);
    // After a stall, another leader may be further on.
    if (this.table.stored(name)?.nextRunAt !== before.nextRunAt) return 0;
    this.context.metrics.count('skipped', skipped);
    await this.table.save(name, { ...after, nextRunAt, skipped: before.skipped + skipped });
    return nextRunAt;
  }

  async #wouldOverlap({ overlap }: NamedSchedule, { lastRun }: History): Promise<boolean> {
    if (overlap || lastRun === undefined) return false;
    const state = await this.stateOf(lastRun.id);
    return state === 'waiting' || state === 'running';
  }

  /** A refusal that would only be repeated costs the slot. */
  async #submitSlot(schedule: NamedSchedule, history: History, slot: number): Promise<History> {
    try {
      return await this.#submit(schedule, history, slot, `${schedule.name} ${slot}`);
    } catch (error) {
      const { code, message, retryable, outcome } = error as ReflexError;
      if (retryable || outcome === 'unknown' || code === 'CLOSED') throw error;
      this.context.log.error({ schedule: schedule.name, reason: message }, 'a scheduled job was refused');
      this.context.metrics.count('refused');
      return { ...history, error: `${code}: ${message}` };
    }
  }

  async #submit(schedule: NamedSchedule, history: History, slot: number, idempotencyKey?: string): Promise<History> {
    const { name, to, event, body } = schedule;
    const headers = { 'reflexmq-schedule': name, 'reflexmq-slot': slot };
    const { id } = await this.context.submit(to, event, body, { delivery: 'persistent', headers, idempotencyKey });
    this.context.metrics.count('runs');
    return { ...history, lastRun: { id, at: Date.now() }, runs: history.runs + 1, error: undefined };
  }
}
