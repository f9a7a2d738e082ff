// Makes one request after another. Answers any message with how long the slowest took since the last, in ms.
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'reflexmq';

const service = await connect({ servers: process.argv[2], name: 'bystander', events: { echo: { handler: (n) => n } } });
let slowest = 0;
process.on('message', () => {
  process.send(slowest);
  slowest = 0;
});
for (;;) {
  const began = performance.now();
  await service.request('bystander', 'echo', 1);
  slowest = Math.max(slowest, performance.now() - began);
  await sleep(10);
}
