import assert from 'node:assert/strict';
import fc from 'fast-check';
import { Arrivals, range, useRig } from '../support/rig.js';

const SEED = { seed: 7600, endOnFailure: true };
const SENDERS = ['ann', 'bob'];
const EVENTS = ['job', 'note'];
const PATTERNS = ['r*d', 'r*e', 'r*r', '*se', 'r*e*', '*', 'r*o*e', 'r*x*e', '*o*'];

const maybe = (...values) => fc.constantFrom(undefined, ...values);
const defined = (fields) => Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined));
/** A number and its text are different values. */
const headers = (...patterns) =>
  fc.record({ size: maybe(1, '1', 2, null), colour: maybe('red', 'rose', 'r', 're*', ...patterns) }).map(defined);
const letter = fc.record({
  from: fc.constantFrom(...SENDERS),
  event: fc.constantFrom('job', ...EVENTS),
  headers: headers(),
  priority: fc.constantFrom(0, 0, 0, 5),
});
const filter = fc
  .record({ from: maybe(undefined, 'ann', 'b*', '*n*'), event: maybe(...EVENTS), headers: headers(...PATTERNS) })
  .map(defined);

const fits = (wanted, value) =>
  typeof wanted === 'string' && typeof value === 'string'
    ? new RegExp(`^${wanted.replaceAll('*', '.*')}$`).test(value)
    : wanted === value;
const matches = ({ from = '*', event = '*', headers }, one) =>
  fits(from, one.from) &&
  fits(event, one.event) &&
  Object.entries(headers).every(([name, value]) => fits(value, one.headers[name]));

describe('get() and envelopes() with a filter', () => {
  const rig = useRig();
  const settings = { retry: { attempts: 1000, backoffMs: 0 } };
  const events = { job: settings, note: settings };
  let round = 0;

  async function openPost() {
    await rig.server();
    const senders = await Promise.all(SENDERS.map((name) => rig.connect({ name })));
    return (to, { from, event, headers, priority }, body) =>
      senders[SENDERS.indexOf(from)].send(to, event, body, { headers, priority, delivery: 'transient' });
  }

  const ROOMS = 48;
  /** A neighbour shares a third of its rooms, and has mail in a third of its own. */
  const layouts = {
    'a long queue': { rooms: 1, addressOf: (name) => name },
    'many queues': { rooms: ROOMS, addressOf: (name, n) => ({ name: `${name}*`, properties: { rooms: n % ROOMS } }) },
  };

  for (const [layout, { rooms, addressOf }] of Object.entries(layouts))
    it(`finds in ${layout} what a look at each message would, while mail comes, goes and comes back`, async () => {
      const post = await openPost();
      const step = fc.record({
        is: fc.constantFrom('send', 'send', 'get', 'get', 'peek', 'list'),
        letter,
        filter,
        limit: fc.constantFrom(1, 3, 1000),
      });
      let handed = 0;

      const agrees = async (backlog, steps) => {
        const name = `box${round++}`;
        const own = range(Math.ceil((2 * rooms) / 3));
        const box = await rig.connect({ name, events, properties: { rooms: own } });
        const properties = { rooms: range(rooms).slice(rooms / 3) };
        const neighbour = await rig.connect({ name: `${name}-neighbour`, events, properties });
        const model = [];
        let sent = 0;
        const send = async (one, n = sent++) => {
          const { id } = await post(addressOf(name, n), one, n);
          if (own.includes(n % rooms)) model.push({ ...one, n, id });
        };
        for (const one of backlog) await send(one);
        for (const { is, letter, filter, limit } of steps) {
          if (is === 'send') await send(letter);
          const wanted = model.filter((one) => matches(filter, one));
          if (is === 'list') {
            await neighbour.envelopes(filter, { limit });
            const idsOf = (some) => some.map(({ id }) => id);
            assert.deepEqual(idsOf(await box.envelopes(filter, { limit })), idsOf(wanted.slice(0, limit)));
            continue;
          }
          const [expected] = wanted.sort((a, b) => b.priority - a.priority);
          const message = await box.get(filter);
          assert.equal(message?.body, expected?.n);
          if (expected === undefined) continue;
          await (is === 'get' ? message.ack() : message.nack('only looking'));
          if (is === 'get') model.splice(model.indexOf(expected), 1);
          handed++;
        }
        for (const one of [box, neighbour]) await one.close({ timeoutMs: 0, disconnect: 'success' });
      };
      const backlog = fc.array(letter, { minLength: 20, maxLength: 120 + 4 * rooms, size: 'max' });
      const steps = fc.array(step, { minLength: 60, maxLength: 120, size: 'max' });
      await fc.assert(fc.asyncProperty(backlog, steps, agrees), { ...SEED, numRuns: 18 });
      assert.ok(handed > 400, `only ${handed} messages were handed out`);
    });

  it("finds its own mail behind much of a neighbour's that is like it", async () => {
    await rig.server();
    const [box, neighbour] = await Promise.all(
      ['box', 'neighbour'].map((name) => rig.connect({ name, events, properties: { rooms: range(20) } })),
    );
    const post = (name, n, kind) =>
      box.send({ name, properties: { rooms: n % 20 } }, 'job', name, { headers: { kind } });
    await Promise.all(range(100).flatMap((n) => [post('neighbour', n, 'wanted'), post('box', n, 'other')]));
    const { id } = await post('box', 0, 'wanted');
    const filter = { headers: { kind: 'wanted' } };
    assert.equal((await neighbour.get(filter)).body, 'neighbour');
    assert.deepEqual(
      (await box.envelopes(filter)).map((one) => one.id),
      [id],
    );
    assert.equal((await box.get(filter)).id, id);
  });

  it("never takes a neighbour's mail for its own", async () => {
    await rig.server();
    const [box, neighbour] = await Promise.all(
      ['box', 'neighbour'].map((name) => rig.connect({ name, events, properties: { rooms: range(21) } })),
    );
    const post = (name, rooms, kind, priority) =>
      box.send({ name, properties: { rooms } }, 'job', name, { headers: { kind }, priority });
    await Promise.all(range(40).flatMap((n) => [post('neighbour', n % 20, 'wanted'), post('box', n % 20, 'other')]));
    const filter = { headers: { kind: 'wanted' } };
    await neighbour.envelopes(filter);
    await post('neighbour', 20, 'wanted', 1);
    assert.deepEqual([await box.envelopes(filter, { limit: 1 }), await box.get(filter)], [[], undefined]);
  });

  for (const rooms of [1, 20])
    it(`lists mail in ${rooms} queues behind more than the limit that its schema refuses`, async () => {
      const join = (schema) =>
        rig.connect({ name: 'box', events: { job: { schema } }, properties: { rooms: range(rooms) } });
      const [box] = [await join({ type: 'number' }), await join({})];
      const post = (body, n) => box.send({ properties: { rooms: n % rooms } }, 'job', body, { headers: { kind: 1 } });
      const sent = await Promise.all([...Array(50).fill('text'), ...range(30)].map(post));
      const idsOf = (some) => some.map(({ id }) => id);
      assert.deepEqual(idsOf(await box.envelopes({ headers: { kind: 1 } }, { limit: 5 })), idsOf(sent.slice(50, 55)));
    });

  it('lists a message once, though two of its copies wait', async () => {
    const boxes = [];
    for (const _ of range(3)) boxes.push(await rig.connect({ name: 'box', events }));
    const { id } = await boxes[0].send('box', 'job', 0, { copies: 2 });
    for (const message of [await boxes[0].get(), await boxes[1].get()]) await message.nack('not now');
    assert.equal((await boxes[2].envelopes({ id })).length, 1);
  });

  it('tells apart patterns that differ only in the middle', async () => {
    const box = await rig.connect({ name: 'box', events });
    await Promise.all(range(300).map((n) => box.send('box', 'job', n, { headers: { path: `a/${n}/to-${n % 30}/z` } })));
    for (const lap of range(10))
      for (const place of [29, 28])
        assert.equal((await box.get({ headers: { path: `a/*/to-${place}/*` } })).body, 30 * lap + place);
  });

  it('gives a message to the best of many that wait for its like', async () => {
    const post = await openPost();
    const worker = fc.record({
      priority: fc.constantFrom(0, 0, 0, 1),
      filters: fc.array(filter, { minLength: 1, maxLength: 2 }),
    });
    let handed = 0;

    const agrees = async (crew, letters) => {
      const name = `worker${round++}`;
      const arrivals = new Arrivals();
      const hire = async (one) => ({
        ...one,
        held: { job: [], note: [] },
        service: await rig.connect({ name, priority: one.priority, events }),
      });
      const workers = await Promise.all(crew.map(hire));
      /** Resolves once the server has the call, since `services` follows it. */
      const ask = (one, match) => {
        const arrived = (message) => message && arrivals.push({ one, match, message });
        one.service.get(match, { timeoutMs: 20_000 }).then(arrived, () => {});
        return one.service.services('nobody');
      };
      await Promise.all(workers.flatMap((one) => one.filters.map((match) => ask(one, match))));
      for (const [n, sent] of letters.entries()) {
        const willing = workers.filter(({ filters }) => filters.some((match) => matches(match, sent)));
        const standing = ({ priority, held }) => 1000 * priority - held[sent.event].length;
        await post(name, sent, n);
        if (willing.length === 0) continue;
        const { one, match, message } = await arrivals.next();
        assert.deepEqual([message.body, standing(one)], [n, Math.max(...willing.map(standing))]);
        one.held[sent.event].push(message);
        await ask(one, match);
        if (n % 2 === 0) await workers[n % workers.length].held[sent.event].pop()?.ack();
        handed++;
      }
      await Promise.all(workers.map(({ service }) => service.close({ timeoutMs: 0, disconnect: 'success' })));
    };
    const crew = fc.array(worker, { minLength: 20, maxLength: 30 });
    const letters = fc.array(letter, { minLength: 100, maxLength: 100 });
    await fc.assert(fc.asyncProperty(crew, letters, agrees), { ...SEED, numRuns: 6 });
    assert.ok(handed > 300, `only ${handed} messages were handed out`);
  });

  it('lets those that wait for the same take turns', async () => {
    const [taken, arrivals] = [range(40).map(() => 0), new Arrivals()];
    const ask = (service, n) => {
      const arrived = (message) => arrivals.push({ service, n, message });
      service.get({ headers: { side: n % 2 } }, { timeoutMs: 20_000 }).then(arrived, () => {});
      return service.services('nobody');
    };
    for (const n of range(40)) await ask(await rig.connect({ name: 'worker', events }), n);
    const sender = await rig.connect();
    for (const turn of range(400)) {
      await sender.send('worker', 'job', turn, { headers: { side: turn % 2 }, delivery: 'transient' });
      const { service, n, message } = await arrivals.next();
      taken[n]++;
      await Promise.all([message.ack(), ask(service, n)]);
    }
    assert.ok(Math.min(...taken) >= 7 && Math.max(...taken) <= 13, `they took ${taken.join()}`);
  });
});
