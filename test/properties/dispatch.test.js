import assert from 'node:assert/strict';
import fc from 'fast-check';
import { Arrivals, range, useRig } from '../support/rig.js';

const WORKERS = 3;
const step = fc.oneof(
  {
    weight: 4,
    arbitrary: fc.record({
      is: fc.constant('send'),
      priority: fc.constantFrom(0, 0, 4, 9),
      // The same workers by many addresses, each with a queue of its own, and one of them alone.
      to: fc.oneof(fc.constantFrom('name', 'type', 'first'), fc.nat(11)),
    }),
  },
  { weight: 3, arbitrary: fc.record({ is: fc.constant('get'), worker: fc.nat(WORKERS - 1) }) },
  { weight: 2, arbitrary: fc.record({ is: fc.constantFrom('ack', 'clear', 'crash'), pick: fc.nat(100) }) },
);

describe('the dispatcher', () => {
  const rig = useRig();

  it('hands out what one sorted list would: by priority, then age, with returned mail back in its place', async () => {
    const server = await rig.server();
    const sender = await server.connect();
    rig.later(() => sender.close({ timeoutMs: 0 }));
    let round = 0;
    let handed = 0;

    const agrees = async (steps) => {
      const name = `worker${round++}`;
      const events = { job: { concurrency: 100, retry: { attempts: 1000, backoffMs: 0 } } };
      const open = (index) => server.connect({ name, type: name, machine: `m${index}`, disconnect: 'warm', events });
      const workers = await Promise.all(Array.from({ length: WORKERS }, (_, index) => open(index)));
      const addresses = { name, type: { type: name }, first: { name, machine: 'm0' } };
      /** In the order sent. Each is waiting, or has a `holder` and its `message`. */
      let model = [];
      const actions = {
        async send({ to, priority }) {
          const { id } = await sender.send(addresses[to] ?? { names: [name, `other${to}`] }, 'job', null, {
            priority,
            delivery: 'transient',
          });
          model.push({ id, to, priority });
        },
        async get({ worker }) {
          const suits = ({ holder, to }) => holder === undefined && (to !== 'first' || worker === 0);
          const [expected] = model.filter(suits).sort((a, b) => b.priority - a.priority);
          const message = await workers[worker].get();
          assert.equal(message?.id, expected?.id);
          if (expected === undefined) return;
          Object.assign(expected, { holder: worker, message });
          handed++;
        },
        async ack({ pick }) {
          const held = model.filter(({ holder }) => holder !== undefined);
          const one = held[pick % held.length];
          await one?.message.ack();
          model = model.filter((other) => other !== one);
        },
        async clear({ pick }) {
          const one = model[pick % model.length];
          if (one === undefined || one.holder !== undefined) return;
          assert.equal(await sender.clear(one.id), true);
          model = model.filter((other) => other !== one);
        },
        async crash({ pick }) {
          const worker = pick % WORKERS;
          await workers[worker].close({ timeoutMs: 0 });
          workers[worker] = await open(worker);
          for (const one of model) if (one.holder === worker) one.holder = undefined;
        },
      };
      try {
        for (const one of steps) await actions[one.is](one);
        for (let left = model.length + 1; left > 0; left--) await actions.get({ worker: 0 });
      } finally {
        await Promise.all(workers.map((worker) => worker.close({ timeoutMs: 0, disconnect: 'success' })));
      }
    };
    await fc.assert(fc.asyncProperty(fc.array(step, { maxLength: 60, size: 'max' }), agrees), {
      seed: 7600,
      numRuns: 30,
    });
    assert.ok(handed > 200, `only ${handed} messages were handed out`);
  });
});

describe('competing workers', () => {
  const rig = useRig();
  const burst = fc.record({
    sends: fc.integer({ min: 1, max: 12 }),
    finishes: fc.array(fc.nat(100), { maxLength: 10 }),
  });
  const crew = fc.array(fc.record({ concurrency: fc.constantFrom(4, 8), priority: fc.constantFrom(0, 0, 1) }), {
    minLength: 2,
    maxLength: 6,
  });

  it('get each message of a burst by highest priority, then least load', async () => {
    const sender = await rig.connect();
    let round = 0;

    const agrees = async (settings, bursts) => {
      const name = `worker${round++}`;
      const arrivals = new Arrivals();
      const workers = settings.map((one) => ({ ...one, held: 0 }));
      for (const worker of workers) {
        const handler = (n) => new Promise((finish) => arrivals.push({ n, worker, finish }));
        const { concurrency, priority } = worker;
        worker.service = await rig.connect({ name, priority, events: { job: { concurrency, handler } } });
      }
      const standing = ({ priority, held, concurrency }) => priority - held / concurrency;
      const room = workers.reduce((sum, { concurrency }) => sum + concurrency, 0);
      const running = [];
      for (const { sends, finishes } of bursts) {
        const replies = range(Math.min(sends, room - running.length)).map((n) => sender.request(name, 'job', n));
        for (const { n, worker, finish } of (await arrivals.take(replies.length)).sort((a, b) => a.n - b.n)) {
          const free = workers.filter(({ held, concurrency }) => held < concurrency);
          assert.equal(standing(worker), Math.max(...free.map(standing)));
          worker.held++;
          running.push({ worker, finish, reply: replies[n] });
        }
        for (const pick of finishes.slice(0, running.length)) {
          const [{ worker, finish, reply }] = running.splice(pick % running.length, 1);
          finish();
          await reply;
          worker.held--;
        }
      }
      for (const { finish } of running) finish();
      await Promise.all(running.map(({ reply }) => reply));
      await Promise.all(workers.map(({ service }) => service.close()));
    };
    await fc.assert(fc.asyncProperty(crew, fc.array(burst, { maxLength: 10, size: 'max' }), agrees), {
      seed: 7600,
      numRuns: 30,
      endOnFailure: true,
    });
  });
});
