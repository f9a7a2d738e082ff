import { connect } from 'reflexmq';

function handler(ms) {
  console.log('running');
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
  return 'done';
}

await connect({ servers: process.argv[2], name: 'worker', reconnectTimeoutMs: 10, events: { job: { handler } } });
console.log('ready');
