import assert from 'node:assert/strict';
import fc from 'fast-check';
import { useReflexRig } from '../support/reflexes.js';
import { Arrivals, range } from '../support/rig.js';

const QUOTAS = { narrow: 3, wide: 12, free: Infinity };
const SEED = { seed: 7600, endOnFailure: true };

const worker = fc.record({
  name: fc.constantFrom(...Object.keys(QUOTAS)),
  concurrency: fc.constantFrom(1, 2, 4),
  priority: fc.constantFrom(0, 0, 0, 1),
  pulls: fc.constantFrom(false, false, false, true),
  north: fc.constantFrom(true, true, true, true, false),
});
const burst = fc.record({
  // Two addresses of the whole crew, and one of a part of it.
  sends: fc.array(fc.constantFrom('type', 'room', 'north'), { minLength: 1, maxLength: 24, size: 'max' }),
  finishes: fc.array(fc.nat(100), { maxLength: 16, size: 'max' }),
  toggles: fc.array(fc.nat(100), { maxLength: 1 }),
});

describe('workers of many kinds at shared addresses', () => {
  const rig = useReflexRig();
  const quotas = ['narrow', 'wide'].map((service) => ({ match: { service }, concurrency: QUOTAS[service] }));
  let round = 0;
  let checked;

  /** A worker that takes mail with `get` asks for `concurrency` at a time, and counts as nearly idle. */
  async function hire(settings, type, arrivals) {
    const { name, concurrency, priority, pulls, north } = settings;
    const one = { ...settings, held: 0, active: true };
    const handler = (n) => new Promise((finish) => arrivals.push({ n, one, finish }));
    const events = { job: pulls ? {} : { concurrency, handler } };
    one.service = await rig.connect({ name, type, priority, properties: { room: type, north }, events });
    const ask = async () => {
      const message = await one.service.get({}, { timeoutMs: 20_000 }).catch(() => undefined);
      if (message === undefined) return;
      arrivals.push({ n: message.body, one, finish: () => message.ack().then(() => void ask()) });
    };
    if (pulls) for (const _ of range(concurrency)) void ask();
    return one;
  }

  async function agrees(sender, crew, bursts) {
    const type = `crew${round++}`;
    const addresses = {
      type: { type },
      room: { properties: { room: type } },
      north: { type, properties: { north: true } },
    };
    const arrivals = new Arrivals();
    const workers = await Promise.all(crew.map((settings) => hire(settings, type, arrivals)));
    const running = [];
    const standing = ({ priority, held, concurrency, pulls }) => priority - held / (pulls ? 16_384 : concurrency);
    const underQuota = ({ name }) => running.filter(({ one }) => one.name === name).length < QUOTAS[name];
    const freeAt = (to) =>
      workers.filter(
        (one) => one.active && one.held < one.concurrency && underQuota(one) && (to !== 'north' || one.north),
      );
    const finishOne = async (index) => {
      const [{ one, finish, done }] = running.splice(index, 1);
      await Promise.all([finish(), done]);
      one.held--;
    };

    for (const { sends, finishes, toggles } of bursts) {
      await Promise.all(workers.filter(({ pulls }) => pulls).map(({ service }) => service.services({ type: 'none' })));
      for (const [n, to] of sends.entries()) {
        const free = freeAt(to);
        if (free.length === 0) continue;
        const done = sender.send(addresses[to], 'job', n, { delivery: 'transient', until: 'processed' });
        const { one, finish } = await arrivals.next();
        assert.ok(free.includes(one));
        assert.equal(standing(one), Math.max(...free.map(standing)));
        one.held++;
        running.push({ one, finish, done });
        checked++;
      }
      for (const pick of finishes.slice(0, running.length)) await finishOne(pick % running.length);
      for (const one of toggles.map((pick) => workers[pick % workers.length])) {
        one.active = !one.active;
        await one.service.update({ status: one.active ? 'active' : 'inactive' });
      }
    }
    while (running.length > 0) await finishOne(0);
    await Promise.all(workers.map(({ service }) => service.close()));
  }

  for (const [size, minLength, maxLength, numRuns] of [
    ['few', 2, 6, 20],
    ['many', 24, 40, 10],
  ]) {
    it(`get each message by highest priority, then least load, within their quotas: ${size}`, async () => {
      await rig.serve({ quota: `return { quotas: ${JSON.stringify(quotas)} };` });
      const sender = await rig.connect();
      const crew = fc.array(worker, { minLength, maxLength, size: 'max' });
      const bursts = fc.array(burst, { minLength: 4, maxLength: 12, size: 'max' });
      checked = 0;
      await fc.assert(
        fc.asyncProperty(crew, bursts, (...args) => agrees(sender, ...args)),
        { ...SEED, numRuns },
      );
      assert.ok(checked > 300, `only ${checked} messages were handed out`);
    });
  }

  for (const count of [2, 40]) {
    it(`take turns while all ${count} are idle, whatever their quotas`, async () => {
      await rig.serve({ quota: `return { quotas: ${JSON.stringify(quotas)} };` });
      const names = Object.keys(QUOTAS);
      const handled = range(count).map(() => 0);
      const open = (n) =>
        rig.connect({ name: names[n % 3], type: 'crew', events: { job: { handler: () => handled[n]++ } } });
      const [sender] = await Promise.all(range(count).map(open));
      const sendRound = async () => {
        for (const n of range(count)) await sender.send({ type: 'crew' }, 'job', n, { until: 'processed' });
      };
      await sendRound();
      handled.fill(0);
      await sendRound();
      assert.deepEqual(handled, Array(count).fill(1));
    });
  }

  for (const count of [4, 40]) {
    it(`share the mail of two schemas among all ${count}`, async () => {
      await rig.serve({});
      const handled = range(count).map(() => 0);
      const sender = await rig.connect();
      for (const n of range(count)) {
        const job = { schema: { type: n % 2 ? 'string' : 'number' }, handler: () => handled[n]++ };
        await rig.connect({ name: 'worker', events: { job } });
      }
      for (const n of range(20 * count)) await sender.request('worker', 'job', n % 2 ? 'text' : n);
      assert.ok(Math.min(...handled) >= 8 && Math.max(...handled) <= 32, `they handled ${handled.join()}`);
    });
  }

  for (const { what, copies, between } of [
    { what: 'while a service keeps changing', copies: 1, between: (worker, n) => worker.update({ properties: { n } }) },
    { what: 'with two copies of each message', copies: 2 },
  ]) {
    it(`take turns among those of the second schema ${what}`, async () => {
      await rig.serve({});
      const [handled, workers] = [range(40).map(() => 0), []];
      for (const n of range(40)) {
        const job = { schema: { type: n < 20 ? 'string' : 'number' }, handler: () => handled[n]++ };
        workers.push(await rig.connect({ name: 'worker', events: { job } }));
      }
      for (const n of range(200 / copies)) {
        await workers[0].send('worker', 'job', n, { copies, until: 'processed' });
        await between?.(workers[0], n);
      }
      assert.ok(
        handled.slice(20).every((count) => Math.abs(count - 10) <= 2),
        `they handled ${handled.join()}`,
      );
    });
  }

  it('find the few of many schemas that take a message', async () => {
    await rig.serve({});
    const open = (n) => {
      const job = { schema: { enum: [n % 15, `only ${n}`] }, handler: () => n };
      return rig.connect({ name: 'worker', events: { job } });
    };
    const [sender] = await Promise.all(range(30).map(open));
    for (const n of range(30)) assert.equal(await sender.request('worker', 'job', `only ${n}`), n);
    const takers = await Promise.all(range(8).map(() => sender.request('worker', 'job', 9)));
    assert.deepEqual(new Set(takers), new Set([9, 24]));
  });

  it('still prefer one that could not have the message before', async () => {
    await rig.serve({});
    const open = (n) => {
      const job = { schema: { type: n < 10 ? 'number' : 'string' }, handler: () => n };
      return rig.connect({ name: 'worker', priority: n === 0 ? 1 : 0, events: { job } });
    };
    const [favourite] = await Promise.all(range(20).map(open));
    for (const n of range(10)) {
      assert.ok((await favourite.request('worker', 'job', 'text')) >= 10);
      assert.notEqual(await favourite.request('worker', 'job', n, { excludeSelf: true }), 0);
      assert.equal(await favourite.request('worker', 'job', n), 0);
    }
  });

  it('give the copies of a message to as many different workers, when most are busy', async () => {
    await rig.serve({});
    const takers = range(60).map(() => []);
    const open = (n) => {
      const handler = (body) => new Promise((finish) => setImmediate(finish, takers[body].push(n)));
      return rig.connect({ name: 'worker', events: { job: { concurrency: 3, handler } } });
    };
    const [sender] = await Promise.all(range(20).map(open));
    await Promise.all(takers.map((_, n) => sender.send('worker', 'job', n, { copies: 5, until: 'processed' })));
    for (const some of takers) assert.deepEqual([some.length, new Set(some).size], [5, 5]);
  });
});
