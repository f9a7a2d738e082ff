// Makes one request after another. `start` begins a count, and `stop` is answered with its slowest request, in ms.
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'reflexmq';

const service = await connect({ servers: process.argv[2], name: 'bystander', events: { echo: { handler: (n) => n } } });
let slowest = 0;
let pending;
async function obey(command) {
  await pending;
  process.send(slowest);
  if (command === 'start') slowest = 0;
}
process.on('message', (command) => void obey(command));
for (;;) {
  const began = performance.now();
  pending = service.request('bystander', 'echo', 1).then(() => {
    slowest = Math.max(slowest, performance.now() - began);
  });
  await pending;
  await sleep(10);
}
