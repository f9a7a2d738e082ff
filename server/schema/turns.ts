import { setImmediate, setTimeout } from 'node:timers/promises';

/** How far back a job stands for each millisecond that it should take. Small ones go first, and none waits for ever. */
const HANDICAP = 20;
/** Of the time that a job took. One turn of the event loop would serve only one step of everybody else's exchanges. */
const REST = 0.5;

/** For the whole process, as the event loop is. It holds at most one job for each connection. */
const waiting: { rank: number; run(): void }[] = [];
let working = false;

/** Runs blocking work in a turn of the event loop of its own, and leaves time for other things after it. */
export function inTurn<T>(estimateMs: number, work: () => T): Promise<T> {
  return new Promise((resolve) => {
    const rank = performance.now() + estimateMs * HANDICAP;
    const run = () => resolve(new Promise<T>((done) => done(work())));
    waiting.splice(waiting.findLastIndex((job) => job.rank <= rank) + 1, 0, { rank, run });
    if (!working) void workOff();
  });
}

async function workOff(): Promise<void> {
  working = true;
  for (let restMs = 0; ;) {
    await (restMs < 1 ? setImmediate() : setTimeout(restMs));
    const job = waiting.shift();
    if (!job) break;
    const start = performance.now();
    job.run();
    restMs = (performance.now() - start) * REST;
  }
  working = false;
}
