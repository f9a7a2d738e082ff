import { url as inspectorUrl } from 'node:inspector';

/** With a debugger's port open, a longer gap between two readings of the clock is taken for a breakpoint. */
const MAX_GAP_MS = 100;

let lastReading = performance.now();
let pausedMs = 0;
let ticker: NodeJS.Timeout | undefined;

/** The clock that reflexes are timed by, in milliseconds. It stands still while a debugger has paused the process. */
export function runTime(): number {
  const time = performance.now();
  const gapMs = time - lastReading;
  lastReading = time;
  if (gapMs > MAX_GAP_MS && inspectorUrl() !== undefined) {
    pausedMs += gapMs - MAX_GAP_MS;
    // Or an idle process would look paused too.
    ticker ??= setInterval(runTime, MAX_GAP_MS / 2).unref();
  }
  return time - pausedMs;
}
