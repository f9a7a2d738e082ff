import assert from 'node:assert/strict';
import fc from 'fast-check';
import { useReflexRig } from '../support/reflexes.js';
import { Arrivals, errorsIn, range } from '../support/rig.js';

/** More differing groups than a worker remembers. */
const CLUBS = 35;

// Many workers are ranked, and a few are looked through.
for (const count of [4, 40]) {
  describe(`while a reflex thinks about a copy for one of ${count} workers`, () => {
    const rig = useReflexRig();
    const WAIT_AT_GATE = `return { choose: ({ body }, all) => body === 'gate' ? probe.gate('go').then(() => all[0]) : undefined };`;

    /** The first half are in the north. Each has two events, and notes what it starts. */
    async function hire(optionsOf = () => ({})) {
      const workers = [];
      for (const n of range(count)) {
        const got = new Arrivals();
        const handling = { concurrency: 1000, handler: got.push };
        const events = { job: handling, note: handling, parcel: {} };
        const properties = {
          north: n < count / 2,
          clubs: range(CLUBS).filter((club) => n < 2 || (club + n) % 7 > club % 5),
        };
        workers.push({ got, service: await rig.connect({ name: 'worker', properties, events, ...optionsOf(n) }) });
      }
      return workers;
    }

    it('they start nothing later, however it is addressed, and others go on', async () => {
      await rig.serve({ pick: WAIT_AT_GATE });
      const [workers, sender] = [await hire(), await rig.connect()];
      const [first] = workers;
      await sender.send({ properties: { north: true } }, 'job', 'gate');
      await sender.send({ id: first.service.id }, 'note', 'own');
      await sender.broadcast('worker', 'note', 'all');
      await Promise.all(range(count).map((n) => sender.send('worker', 'job', n, { until: 'processed' })));
      assert.deepEqual(
        workers.slice(0, count / 2).flatMap(({ got }) => got.all),
        [],
      );
      rig.gate('go').resolve();
      assert.deepEqual(await first.got.take(3), ['gate', 'own', 'all']);
      for (const { got } of workers.slice(1)) assert.equal(await got.next(), 'all');
    });

    it('a get() waits for the answer, and then finds its mail behind what nobody wants', async () => {
      await rig.serve({ pick: WAIT_AT_GATE });
      const [workers, sender] = [await hire(), await rig.connect()];
      await sender.send('worker', 'job', 'gate');
      for (const n of range(2)) await sender.send('worker', 'parcel', n, { headers: { n } });
      const { service } = workers.at(-1);
      const getting = service.get({ headers: { n: 1 } });
      await service.services();
      rig.gate('go').resolve();
      assert.equal((await getting).body, 1);
    });

    it('a get() that has no mail coming ends in its time', async () => {
      await rig.serve({ pick: WAIT_AT_GATE });
      const [[{ service }], sender] = [await hire(), await rig.connect()];
      await sender.send('worker', 'job', 'gate');
      assert.equal(await service.get({}, { timeoutMs: 1 }), undefined);
      await Promise.all([rig.gate('go').resolve(), sender.send('worker', 'job', 0, { until: 'processed' })]);
      assert.deepEqual(errorsIn(rig.main), []);
    });

    it('a get() with no time to wait gets the copy itself', async () => {
      await rig.serve({ pick: WAIT_AT_GATE });
      const [[{ service }], sender] = [await hire(), await rig.connect()];
      await sender.send('worker', 'parcel', 'gate');
      const getting = service.get();
      await service.services();
      rig.gate('go').resolve();
      assert.equal((await getting).body, 'gate');
    });

    it('one that joins waits too', async () => {
      await rig.serve({ pick: WAIT_AT_GATE });
      const [[first], sender] = [await hire(), await rig.connect()];
      for (const body of ['gate', 'later']) await sender.send('worker', 'job', body, { sticky: 'one' });
      const newcomer = await rig.receiver('worker', 'job');
      await newcomer.services();
      rig.gate('go').resolve();
      assert.deepEqual([await first.got.take(2), newcomer.got.all], [['gate', 'later'], []]);
    });

    it('the copy leaves before the next is asked about', async () => {
      await rig.serve({
        pick: `return { choose: ({ body }, all) => probe.gate('go ' + body).then(() => all.at(-1)) };`,
      });
      const [workers, sender] = [await hire(), await rig.connect()];
      for (const n of range(3)) await sender.send('worker', 'job', n);
      for (const n of range(3)) {
        rig.gate(`go ${n}`).resolve();
        assert.equal(await workers.at(-1).got.next(), n);
      }
    });

    it('the default still goes by priority', async () => {
      await rig.serve({ pick: `return { async choose() {} };` });
      const workers = await hire((n) => ({ priority: n === 2 ? 1 : 0 }));
      await Promise.all(range(100).map((n) => workers[0].service.send('worker', 'job', n, { until: 'processed' })));
      assert.deepEqual(workers[2].got.all, range(100));
    });

    it('one that was passed over meanwhile has its priority again afterwards', async () => {
      await rig.serve({ pick: WAIT_AT_GATE });
      const [workers, sender] = [await hire((n) => ({ priority: Math.max(2 - n, 0) })), await rig.connect()];
      await sender.send({ properties: { clubs: 4 } }, 'job', 'gate');
      for (const n of range(8)) await sender.send('worker', 'job', n, { until: 'processed' });
      rig.gate('go').resolve();
      await workers[0].got.next();
      await sender.send('worker', 'job', 'after', { copies: 2, until: 'processed' });
      assert.deepEqual(workers[1].got.all, ['after']);
    });

    it('more urgent mail reaches one that later mail has passed over', async () => {
      await rig.serve({ pick: WAIT_AT_GATE });
      const [[first], sender] = [await hire((n) => ({ priority: n === 0 ? 1 : 0 })), await rig.connect()];
      await sender.send({ properties: { north: true } }, 'job', 'gate');
      await sender.send({ properties: { clubs: 4 } }, 'note', 'gate', { priority: 1 });
      for (const n of range(8)) await sender.send('worker', 'job', n, { until: 'processed' });
      await sender.send('worker', 'job', 'urgent', { priority: 9, until: 'processed' });
      assert.deepEqual(first.got.all, ['urgent']);
      rig.gate('go').resolve();
    });

    it('a copy for which it names nobody goes to whoever is free by then', async () => {
      await rig.serve({
        pick: `return { choose: ({ body }) => body === 'gate' ? (probe.note('asked'), probe.gate('go').then(() => undefined)) : undefined };`,
      });
      const [, sender] = [await hire(), await rig.connect()];
      const best = await rig.receiver('worker', 'job', { handler: () => rig.gate('end') }, { priority: 1 });
      const processed = sender.send('worker', 'job', 'gate', { until: 'processed' });
      await sender.send('worker', 'job', 'urgent', { priority: 9, until: 'delivered' });
      rig.gate('go').resolve();
      await processed;
      assert.deepEqual([best.got.all.map(({ body }) => body), rig.notes.all], [['urgent'], ['asked']]);
      rig.gate('end').resolve();
    });

    it("a session's message that it has allowed still waits for the binding, and its turn", async () => {
      await rig.serve({ judge: `return { onDeliver: () => probe.gate('go').then(() => undefined) };` });
      const [[first], sender] = [await hire((n) => ({ priority: n === 0 ? 1 : 0 })), await rig.connect()];
      for (const priority of [0, 5, 9]) await sender.send('worker', 'job', priority, { sticky: 'one', priority });
      rig.gate('go').resolve();
      assert.deepEqual(await first.got.take(3), [9, 5, 0]);
    });

    it('one stays held up through many changes at its other addresses', async () => {
      await rig.serve({
        pick: `return { choose: async ({ body }, all) => (body === 'gate' && await probe.gate('go'), all.at(-1)) };`,
      });
      const [[first, second], sender] = [await hire(), await rig.connect()];
      await sender.send({ id: first.service.id }, 'job', 'gate');
      for (const n of range(70)) {
        await second.service.update({ type: `type ${n}` });
        await sender.send('worker', 'job', n, { until: 'processed' });
      }
      await sender.send({ id: `${first.service.id}*` }, 'job', 'later');
      rig.gate('go').resolve();
      assert.deepEqual(await first.got.take(2), ['gate', 'later']);
    });

    it('one that gains room meanwhile goes on with its mail at many addresses, though another takes the first', async () => {
      await rig.serve({ pick: WAIT_AT_GATE });
      const [, sender] = [await hire((n) => ({ priority: n === 0 ? 1 : 0 })), await rig.connect()];
      const handler = (body) => (body === 'busy' ? rig.gate('end') : undefined);
      const late = await rig.receiver('worker', 'job', { handler }, { properties: { rooms: range(20) } });
      const busy = sender.send({ id: late.id }, 'job', 'busy', { until: 'processed' });
      for (const body of ['gate', 'shared']) await sender.send('worker', 'job', body);
      const own = range(20).map((rooms) =>
        sender.send({ properties: { rooms } }, 'job', rooms, { until: 'processed' }),
      );
      await sender.send('worker', 'parcel', 'after them');
      await Promise.all([rig.gate('end').resolve(), busy]);
      rig.gate('go').resolve();
      await Promise.all(own);
      assert.deepEqual(
        late.got.all.map(({ body }) => body),
        ['busy', ...range(20)],
      );
    });

    it('a get() ends in its time though another of the same service has mail coming', async () => {
      await rig.serve({ pick: WAIT_AT_GATE });
      const [[{ service }], sender] = [await hire(), await rig.connect()];
      await sender.send('worker', 'job', 'gate');
      await sender.send('worker', 'parcel', 1, { headers: { n: 1 } });
      const getting = service.get({ headers: { n: 1 } });
      assert.equal(await service.get({ headers: { n: 2 } }, { timeoutMs: 1 }), undefined);
      rig.gate('go').resolve();
      assert.equal((await getting).body, 1);
    });

    it('gets that begin meanwhile find their mail, among other mail that nobody wants', async () => {
      await rig.serve({ pick: WAIT_AT_GATE });
      const [[{ service }], sender] = [await hire(), await rig.connect()];
      const post = (mark, priority) => sender.send('worker', 'parcel', mark, { headers: { mark }, priority });
      const get = (mark) => service.get({ headers: { mark } }, { timeoutMs: 20_000 });
      const getting = [get('a')];
      for (const _ of range(6)) await post('unwanted');
      await sender.send({ id: service.id }, 'job', 'gate');
      await post('a');
      getting.push(get('b'));
      await service.services();
      for (const priority of [0, 9]) await post('unwanted', priority);
      rig.gate('go').resolve();
      await getting[0];
      for (const mark of ['a', 'b']) await post(mark);
      assert.deepEqual(
        (await Promise.all(getting)).map(({ body }) => body),
        ['a', 'b'],
      );
    });

    it('the default shares a backlog among them', async () => {
      await rig.serve({ pick: `return { choose: () => probe.gate('go').then(() => undefined) };` });
      const [workers, sender] = [await hire(), await rig.connect()];
      const processed = range(2 * count).map((n) => sender.send('worker', 'job', n, { until: 'processed' }));
      await sender.send('worker', 'note', 'after them');
      rig.gate('go').resolve();
      await Promise.all(processed);
      assert.ok(workers.every(({ got }) => got.all.length > 0));
    });

    it('older mail for a get() does not wait for a backlog', async () => {
      await rig.serve({
        pick: `return { choose: ({ event, body }) => event === 'job' ? probe.gate('go ' + body).then(() => undefined) : undefined };`,
      });
      const [workers, sender] = [await hire((n) => ({ priority: n === 0 ? 1 : 0 })), await rig.connect()];
      for (const n of range(2)) await sender.send('worker', 'parcel', n, { headers: { n } });
      for (const n of range(2)) await sender.send('worker', 'job', n);
      const { service } = workers.at(-1);
      const getting = service.get({ headers: { n: 1 } });
      await service.services();
      rig.gate('go 0').resolve();
      assert.equal((await getting).body, 1);
      rig.gate('go 1').resolve();
    });

    const ONE_AT_A_TIME = `return { choose({ body }, all) {
      if (typeof body !== 'string') return undefined;
      probe.note(body);
      return probe.gate(body).then(() => all[0]);
    } };`;

    it('one at two addresses gets earlier mail, though a reflex is always thinking about one of them', async () => {
      await rig.serve({ pick: ONE_AT_A_TIME });
      const [[{ service, got }], sender] = [await hire(), await rig.connect()];
      const north = { properties: { north: true } };
      for (const [to, body] of [
        [north, 'a'],
        ['worker', 'b'],
        [{ id: service.id }, 0],
        [north, 'c'],
        ['worker', 'd'],
      ])
        await sender.send(to, 'job', body);
      assert.deepEqual(await rig.notes.take(2), ['a', 'b']);
      rig.gate('a').resolve();
      assert.equal(await got.next(), 'a');
      rig.gate('b').resolve();
      assert.deepEqual(await got.take(2), ['b', 0]);
      assert.deepEqual((await rig.notes.take(2)).sort(), ['c', 'd']);
      rig.gate('d').resolve();
      await service.services();
      rig.gate('c').resolve();
      assert.deepEqual(await got.take(2), ['c', 'd']);
    });

    it('more urgent mail goes on, and what is later than either waits for both', async () => {
      await rig.serve({ pick: ONE_AT_A_TIME });
      const [[{ service, got }], sender] = [await hire(), await rig.connect()];
      await sender.send('worker', 'job', 'plain');
      await sender.send('worker', 'job', 'urgent', { priority: 5 });
      await sender.send({ id: service.id }, 'job', 5, { priority: 5 });
      await sender.send({ id: service.id }, 'job', 9, { priority: 9 });
      assert.deepEqual([await rig.notes.take(2), await got.next()], [['plain', 'urgent'], 9]);
      rig.gate('plain').resolve();
      await service.services();
      rig.gate('urgent').resolve();
      assert.deepEqual(await got.take(3), ['urgent', 5, 'plain']);
    });

    it("a session's two messages that are asked about together go to the one that is named first", async () => {
      await rig.serve({
        pick: `return { choose: ({ body }, all) => probe.gate('go ' + body).then(() => all[body] ?? all[0]) };`,
      });
      const [workers, sender] = [await hire(), await rig.connect()];
      await sender.send('worker', 'job', 1, { sticky: 'one' });
      await sender.send('worker', 'job', 2, { sticky: 'one', priority: 5 });
      rig.gate('go 1').resolve();
      await sender.services();
      rig.gate('go 2').resolve();
      assert.deepEqual(await workers[1].got.take(2), [2, 1]);
    });

    it('it stays with its session if that is bound meanwhile', async () => {
      await rig.serve({ pick: WAIT_AT_GATE });
      const [workers, sender] = [await hire(), await rig.connect()];
      const other = await rig.receiver('worker', 'other');
      await sender.send('worker', 'job', 'gate', { sticky: 'one' });
      await sender.send('worker', 'other', 0, { sticky: 'one', until: 'processed' });
      rig.gate('go').resolve();
      await sender.send({ id: workers[0].service.id }, 'job', 'after', { until: 'processed' });
      assert.deepEqual([workers[0].got.all, other.got.all.length], [['after'], 1]);
    });

    it("a session's later mail is not bound elsewhere", async () => {
      await rig.serve({
        judge: `return { choose: ({ body }, all) => all[body], onDeliver: ({ body }) => body === 0 ? probe.gate('go') : undefined };`,
      });
      const [workers, sender] = [await hire(), await rig.connect()];
      for (const n of range(2)) await sender.send('worker', 'job', n, { sticky: 'one' });
      rig.gate('go').resolve();
      assert.deepEqual(await workers[0].got.take(2), [0, 1]);
    });

    it('each starts its mail in order, through overlapping addresses and both events', async () => {
      const server = await rig.serve({
        pick: `let calls = 0;
          const maybeLater = (value) => (++calls % 3 ? new Promise((go) => setImmediate(go, value)) : value);
          return { choose: (message, all) => maybeLater(all[(calls * 7) % (all.length + 1)]) };`,
      });
      const [workers, sender] = [await hire(), await rig.connect()];
      const addresses = ['worker', 'work*', { properties: { north: true } }, { properties: { north: false } }];
      const club = fc.nat(CLUBS - 1).map((clubs) => ({ properties: { clubs } }));
      const letter = fc.record({
        to: fc.oneof(fc.constantFrom(...addresses, { id: workers[1].service.id }), club),
        event: fc.constantFrom('job', 'note'),
        copies: fc.constantFrom(1, 1, 1, 1, 1, 2, 'all'),
      });
      let sent = 0;
      const post = ({ to, event, copies }) => sender.send(to, event, sent++, { copies, until: 'processed' });
      const holds = async (letters) => {
        await Promise.all(letters.map(post));
        for (const { got } of workers)
          assert.deepEqual(
            got.all,
            got.all.toSorted((a, b) => a - b),
          );
      };
      const letters = fc.array(letter, { minLength: 100, maxLength: 100 });
      await fc.assert(fc.asyncProperty(letters, holds), { seed: 9103, numRuns: 10, endOnFailure: true });
      assert.deepEqual(errorsIn(server), []);
    });
  });
}

describe('while a reflex thinks about copies for many groups that overlap', () => {
  const rig = useReflexRig();
  const GROUPS = 7;
  /** The bits of a worker's number are its groups. So 0 and 128 are in none, and 2 and 130 only in group 1. */
  const groupsOf = (n) => range(GROUPS).filter((group) => n & (2 ** group));

  async function haltAll(priorityOf) {
    await rig.serve({
      pick: `return { choose: ({ event, body }) => event === 'gate' ? probe.gate('go ' + body).then(() => undefined) : undefined };`,
    });
    const got = new Arrivals();
    for (const n of range(132)) {
      const events = { gate: { handler() {} }, job: { concurrency: 100, handler: () => got.push(n) } };
      await rig.connect({
        name: 'worker',
        priority: priorityOf(n),
        properties: { groups: groupsOf(n), grouped: n % 128 > 0 },
        events,
      });
    }
    const sender = await rig.connect();
    for (const groups of range(GROUPS)) await sender.send({ name: 'worker', properties: { groups } }, 'gate', groups);
    return { got, sender };
  }

  afterEach(() => range(GROUPS).forEach((group) => rig.gate(`go ${group}`).resolve()));

  it('the few who are in none take the rest in turn', async () => {
    const { got, sender } = await haltAll((n) => (n % 128 > 0 ? 1 : 0));
    for (const n of range(20)) await sender.send('worker', 'job', n, { until: 'processed' });
    const takers = got.all.slice(10).sort((a, b) => a - b);
    assert.deepEqual(takers, [0, 0, 0, 0, 0, 128, 128, 128, 128, 128]);
  });

  it('mail for the others waits, and then goes to the best of those whom one answer frees', async () => {
    const { got, sender } = await haltAll((n) => (n === 130 ? 1 : 0));
    for (const n of range(20)) await sender.send({ name: 'worker', properties: { grouped: true } }, 'job', n);
    assert.deepEqual(got.all, []);
    rig.gate('go 1').resolve();
    assert.deepEqual(await got.take(20), Array(20).fill(130));
  });
});
