import { TimeSlice } from '../base/time-slice.js';

/** How far back a task is queued for each millisecond that it should take. Small ones go first, and none starves. */
const DELAY_PER_MS = 20;
/** Of the time that a task took. One turn of the event loop would serve only one step of everybody else's exchanges. */
const PAUSE_RATIO = 0.5;

/** For the whole process, as the event loop is. Whoever has a task here waits for it. */
const queue: { rank: number; run(): void }[] = [];
let draining = false;

/** Runs blocking work in a time slice of its own, and leaves time for other things after it. */
export function enqueueTask<T>(estimateMs: number, work: () => T | Promise<T>): Promise<T> {
  return new Promise((resolve) => {
    const rank = performance.now() + estimateMs * DELAY_PER_MS;
    const run = () => resolve(new Promise<T>((done) => done(work())));
    queue.splice(queue.findLastIndex((task) => task.rank <= rank) + 1, 0, { rank, run });
    if (!draining) void drain();
  });
}

async function drain(): Promise<void> {
  draining = true;
  // A task cannot be interrupted, so each is a whole slice.
  const slice = new TimeSlice(0);
  await slice.next();
  while (queue.length > 0) {
    queue.shift()!.run();
    await slice.next(slice.elapsedMs * PAUSE_RATIO);
  }
  draining = false;
}
