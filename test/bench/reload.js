// Saves a reflex again and again under load, and accounts for every message. Run: node test/bench/reload.js
import { mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { connect } from 'reflexmq';
import { ask, startServer, temporaryFolder } from '../support/processes.js';
import { median } from './driver.js';

const { values } = parseArgs({
  options: {
    saves: { type: 'string', default: '50' },
    rate: { type: 'string', default: '25000' },
    megabytes: { type: 'string', default: '0' },
  },
});
const [saves, rate, megabytes] = [values.saves, values.rate, values.megabytes].map(Number);
const LIVE_WITHIN_MS = 300;
const MAX_HEAP_GROWTH_MB = 20;

const folder = temporaryFolder();
for (const name of ['config', 'reflexes']) mkdirSync(join(folder, name));
writeFileSync(join(folder, 'config/reflexes.json'), JSON.stringify({ reflexes: [{ use: 'stamp' }] }));

function save(source) {
  writeFileSync(join(folder, 'saving'), source);
  renameSync(join(folder, 'saving'), join(folder, 'reflexes/stamp.ts'));
}

const sourceOf = (version) => `import { defineReflex } from 'reflexmq/reflex';
const ballast: number[] = new Array(${megabytes * 131_072}).fill(${version}.5);
export default defineReflex({ setup() {
  setInterval(() => ballast.length, 1000);
  return { onMessage: () => ({ change: { headers: { version: ${version}, ballast: ballast.length } } }) };
} });`;

save(sourceOf(0));
const nodeArgs = ['--expose-gc', '--import', new URL('heap-probe.js', import.meta.url).href];
const server = await startServer({ config: join(folder, 'config'), nodeArgs, ipc: true });

let [sent, received, confirmed, version] = [0, 0, 0, 0];
let onVersion;
const faults = [];
function handler(number, { headers }) {
  if (number !== received++) faults.push(`message ${number} came in place ${received - 1}`);
  if (headers.version < version) faults.push(`message ${number} met version ${headers.version} after ${version}`);
  if (headers.version > version) onVersion?.((version = headers.version));
}
const receiver = await connect({
  servers: server.url,
  name: 'receiver',
  events: { count: { concurrency: 1000, handler } },
});
const sender = await connect({ servers: server.url });
for (const service of [sender, receiver])
  service.on('state', ({ is }) => is === 'connecting' && faults.push('a connection dropped'));

const start = performance.now();
const load = setInterval(() => {
  const due = ((performance.now() - start) / 1000) * rate;
  while (sent < due)
    sender.send('receiver', 'count', sent++).then(
      () => confirmed++,
      (error) => faults.push(error.message),
    );
}, 2);

await delay(2000);
const heapBefore = await ask(server, 'heap');
const broken = { 10: 'export default defineReflex({ setup: (', 20: '' };
const latencies = [];
for (let count = 1; count <= saves; count++) {
  const savedAt = performance.now();
  if (count % 50 in broken) {
    const logged = server.logs.length;
    save(broken[count % 50]);
    await server.logged((entry) => server.logs.indexOf(entry) >= logged && entry.msg.includes('not reloaded'));
  } else {
    save(sourceOf(count));
    await new Promise((resolve) => (onVersion = resolve));
    latencies.push(performance.now() - savedAt);
  }
}
const heapAfter = await ask(server, 'heap');
clearInterval(load);
const seconds = (performance.now() - start) / 1000;
await sender.send('receiver', 'count', sent++, { until: 'processed' });
if (received !== sent || confirmed !== sent - 1)
  faults.push(`${sent} sent, ${confirmed + 1} confirmed, ${received} received`);

const growthMb = (heapAfter.heapUsed - heapBefore.heapUsed) / 2 ** 20;
const slowest = Math.max(...latencies);
console.log(
  `${saves} saves (${saves - latencies.length} broken) under ${Math.round(sent / seconds)} guaranteed messages a second`,
);
console.log(`${sent} messages: ${faults.length} lost, repeated, reordered or refused`, ...faults.slice(0, 5));
console.log(
  `a good save was live in ${median(latencies).toFixed(0)} ms at the median and ${slowest.toFixed(0)} ms at worst`,
);
console.log(`the server's heap grew by ${growthMb.toFixed(1)} MB`);
await Promise.all([sender.close(), receiver.close()]);
await server.stop();
process.exit(faults.length === 0 && slowest <= LIVE_WITHIN_MS && growthMb < MAX_HEAP_GROWTH_MB ? 0 : 1);
