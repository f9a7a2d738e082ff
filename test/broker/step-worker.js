// `parent` sums 1,000 steps, and `square` is their worker. Each prints what it runs.
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'reflexmq';

const handlers = {
  async parent(count, { step }) {
    let total = 0;
    // In waves, so that a kill may come before, during or after a step's submit.
    for (let from = 0; from < count; from += 100) {
      const steps = Array.from({ length: 100 }, (_, at) => step(`n-${from + at}`, 'square', 'job', from + at));
      for (const part of await Promise.all(steps)) total += part;
    }
    return total;
  },
  async square(n, { id }) {
    console.log(JSON.stringify({ n, id }));
    return sleep(5, n * n);
  },
};

const [servers, name] = process.argv.slice(2);
const job = { handler: handlers[name], concurrency: 8, retry: { attempts: 20 } };
await connect({ servers, name, events: { job } });
console.log('ready');
