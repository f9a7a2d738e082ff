// The one process that holds all the clients of a workload. It does as measure.js asks.
import { setTimeout as sleep } from 'node:timers/promises';
import { bodiesOf } from './bodies.js';
import { abandon, Driver } from './driver.js';

const CONNECTING_AT_ONCE = 50;

const { system, url, workload } = JSON.parse(process.argv[2]);
const loading = import(`./clients/${system}.js`);
const idlers = [];
let driver;

const commands = {
  async prepare() {
    driver = new Driver(workload);
    const patterns = await loading;
    driver.send = await patterns[workload.pattern]({ url, workload, driver, bodies: bodiesOf(workload) });
    return {};
  },

  run: ({ durationMs }) => driver.run(durationMs),

  async open({ connections }) {
    const { idle } = await loading;
    const end = idlers.length + connections;
    while (idlers.length < end) {
      const length = Math.min(CONNECTING_AT_ONCE, end - idlers.length);
      const opening = Array.from({ length }, (_, n) => idle({ url, name: `idle-${idlers.length + n}` }));
      idlers.push(...(await Promise.all(opening)));
    }
    return {};
  },

  /** Leaves time for a duplicate of the last messages, and makes sure that idle connections are still there. */
  async finish() {
    await sleep(100);
    const dropped = idlers.filter((isOpen) => !isOpen()).length;
    if (dropped > 0) abandon(`${dropped} idle connections were dropped`);
    return {};
  },
};

// A failed send ends the process as an unhandled rejection, which voids the run and costs nothing for each message.
process.on('message', (message) => void commands[message.command](message).then((answer) => process.send(answer)));
// Only an orderly exit writes a CPU profile.
for (const event of ['SIGTERM', 'disconnect']) process.on(event, () => process.exit());
