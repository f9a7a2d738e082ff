import { Cron } from 'croner';
import { OptionError } from 'reflexmq/reflex';
import type { Schedule } from './options.js';

type Timing = Pick<Schedule, 'cron' | 'timeZone' | 'everyMs'>;

/** Counting every slot of a long outage would hold the server up. */
const MAX_COUNTED = 1000;

/** The times at which a schedule is due, in milliseconds since 1970. Every server works out the same ones. */
export class Slots {
  /** The first slot after `time`. */
  readonly after: (time: number) => number;

  constructor({ cron, timeZone = 'UTC', everyMs }: Timing) {
    if (everyMs !== undefined) {
      this.after = (time) => (Math.floor(time / everyMs) + 1) * everyMs;
      return;
    }
    // As in Unix cron, "30 2,14 * * *" names times of day, which summer time neither skips nor doubles.
    const times = new Cron(cron!, { timezone: timeZone, mode: '5-or-6-parts', fixedTimeRule: 'no-wildcard' });
    if (times.getOnce() !== null) throw new Error('it is a date');
    this.after = (time) => times.nextRun(new Date(time))?.getTime() ?? Infinity;
  }

  /** How many there are from the slot `first` up to `time`. */
  count(first: number, time: number): number {
    let count = 0;
    for (let slot = first; slot <= time && count < MAX_COUNTED; slot = this.after(slot)) count++;
    return count;
  }
}

/** Throws an `OptionError` for the field that is wrong, under `path`. */
export function checkTiming({ cron, timeZone, everyMs }: Timing, path: string[]): void {
  if ((cron === undefined) === (everyMs === undefined))
    throw new OptionError(path, 'needs either "cron" or "everyMs".');
  if (timeZone !== undefined && cron === undefined)
    throw new OptionError([...path, 'timeZone'], 'goes only with "cron".');
  try {
    new Date().toLocaleString('en', { timeZone });
  } catch {
    throw new OptionError([...path, 'timeZone'], 'is not a time zone. Give a name such as "Europe/Berlin".');
  }
  try {
    if (new Slots({ cron, timeZone, everyMs }).after(Date.now()) === Infinity) throw new Error('no day matches it');
  } catch (error) {
    const reason = (error as Error).message.replace(/^Cron\w*: |\.$/g, '');
    throw new OptionError([...path, 'cron'], `is not a cron expression such as "0 2 * * *": ${reason}.`);
  }
}
