import { now } from '../../sdk/base/time.js';

const resolved = Promise.resolve();
let time = 0;
let steadyTime = 0;
let doubted = true;
let endNoted = false;

/** `now()` as it was earlier in this task. Reading the clock for every copy costs a tenth of delivering it. */
export function taskTime(): number {
  if (!doubted) return time;
  doubted = false;
  if (!endNoted) void resolved.then(endTask);
  // Within a task it moves by a millisecond or not at all, since copies granted at the same time share one `Lease`.
  const fresh = now();
  if (!endNoted || fresh - time >= 1) [time, steadyTime] = [fresh, steadyNow()];
  endNoted = true;
  return time;
}

/** The clock that handlers are timed by. It stands still while the machine sleeps, when no answer could be heard. */
export const steadyNow = (): number => performance.now();

export function steadyTaskTime(): number {
  taskTime();
  return steadyTime;
}

/** For after running code that may have taken long. */
export function doubtTaskTime(): void {
  doubted = true;
}

function endTask(): void {
  endNoted = false;
  doubted = true;
}
