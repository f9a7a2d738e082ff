import { now } from '../../sdk/base/time.js';

const resolved = Promise.resolve();
let time = 0;
let endNoted = false;

/** `now()` as it was earlier in this task. Reading the clock for every copy costs a tenth of delivering it. */
export function taskTime(): number {
  if (time !== 0) return time;
  if (!endNoted) void resolved.then(endTask);
  endNoted = true;
  return (time = now());
}

/** For after running code that may have taken long. */
export function forgetTaskTime(): void {
  time = 0;
}

function endTask(): void {
  endNoted = false;
  time = 0;
}
