import { now } from '../../sdk/base/time.js';

const resolved = Promise.resolve();
let time = 0;

/** `now()` as it was earlier in this task. Reading the clock for every copy costs a tenth of delivering it. */
export function taskTime(): number {
  if (time === 0) {
    time = now();
    void resolved.then(forgetTaskTime);
  }
  return time;
}

/** For after running code that may have taken long. */
export function forgetTaskTime(): void {
  time = 0;
}
