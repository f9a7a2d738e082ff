import assert from 'node:assert/strict';
import { bodiesOf, upTo, useReflexRig } from '../support/reflexes.js';
import { Arrivals, errorsIn, gate, listen, refused } from '../support/rig.js';
import { openRpc } from '../wire/sockets.js';

describe('choose', () => {
  const rig = useReflexRig();
  const worker = (type, settings) => rig.receiver('worker', 'job', settings, { type });

  for (const kind of ['', 'async']) {
    it(`hands each copy to the one that ${kind ? 'an async' : 'a'} hook names, in order`, async () => {
      await rig.serve({
        pass: `return { choose() {} };`,
        pick: `return { ${kind} choose({ body }, all) { return all.find(({ type }) => type === (body % 3 ? 'a' : 'b')); } };`,
        late: `return { choose() { throw new Error('not asked'); } };`,
      });
      const [a, b] = [await worker('a'), await worker('b', { handler: () => new Promise(setImmediate) })];
      await Promise.all(upTo(300).map((n) => a.send('worker', 'job', n, { until: 'processed' })));
      assert.deepEqual(
        bodiesOf(a.got.all),
        upTo(300).filter((n) => n % 3),
      );
      assert.deepEqual(
        bodiesOf(b.got.all),
        upTo(300).filter((n) => n % 3 === 0),
      );
    });
  }

  it('has a copy wait for a busy one, until that one leaves', async () => {
    await rig.serve({
      pick: `return { choose(message, all) { probe.note(all); return all.find(({ type }) => type === 'a'); } };`,
    });
    const [a, b] = [await worker('a', { handler: () => gate() }), await worker('b')];
    for (const n of upTo(3)) await b.send('worker', 'job', n);
    const busy = (await rig.notes.take(3))[2].find(({ type }) => type === 'a');
    assert.deepEqual([busy.free, busy.running, busy.concurrency, b.got.all.length], [false, 1, 1, 0]);
    await a.close({ timeoutMs: 0 });
    assert.deepEqual(bodiesOf(await b.got.take(3)), upTo(3));
  });

  const SHOW_TYPES = `return { choose(message, all) { probe.note(all.map(({ type }) => type).join('')); return all[0]; } };`;

  it('is no longer shown one that is closing', async () => {
    await rig.serve({ pick: SHOW_TYPES });
    const finish = gate();
    const [a, b] = [await worker('a', { handler: () => finish, concurrency: 2 }), await worker('b')];
    await b.send('worker', 'job', 0, { until: 'delivered' });
    await a.got.next();
    const closed = a.close();
    // It follows the close on the same connection.
    await a.services();
    await b.send('worker', 'job', 1, { until: 'processed' });
    assert.deepEqual(await rig.notes.take(2), ['ab', 'b']);
    finish.resolve();
    await closed;
  });

  it('is not shown one that may not have the message', async () => {
    await rig.serve({ pick: SHOW_TYPES });
    const [a] = [await worker('a'), await worker('b', { schema: { type: 'number' } }), await worker('c')];
    const until = 'processed';
    await a.send('worker', 'job', 0, { until });
    await a.send('worker', 'job', 'text', { until });
    await a.send('worker', 'job', 0, { until, excludeSelf: true });
    await a.send('worker', 'job', 0, { until, copies: 2 });
    assert.deepEqual(await rig.notes.take(5), ['abc', 'ac', 'bc', 'abc', 'bc']);
  });

  it('is not shown the many that have a copy, nor one that was skipped or has no room for a session', async () => {
    await rig.serve({
      pick: `return { choose(message, all) { probe.note(all.map(({ type }) => type).join('')); return all[0]; },
        onDeliver: ({ body }, { type }) => body === 'not a' && type === 'a' ? { reject: 'no' } : undefined };`,
    });
    const types = 'abcdefghijklmnopqrst';
    const sender = await rig.connect();
    for (const type of types) await rig.receiver('worker', 'job', {}, { type, maxSessions: 1 });
    const send = (body, options) => sender.send('worker', 'job', body, { until: 'processed', ...options });
    await send(0, { copies: 20 });
    assert.deepEqual(
      await rig.notes.take(20),
      upTo(20).map((n) => types.slice(n)),
    );
    await send('not a');
    assert.deepEqual(await rig.notes.take(2), [types, types.slice(1)]);
    await send(0, { sticky: 'one' });
    await send(0, { sticky: 'two' });
    assert.deepEqual(await rig.notes.take(4), [types, 'a', types.slice(1), 'b']);
  });

  it('is not shown those whose schema refuses, where each of many has its own', async () => {
    const server = await rig.serve({ pick: SHOW_TYPES });
    const types = 'abcdefghijklmnopqrst';
    const workers = [];
    for (const type of types) workers.push(await worker(type, { schema: { type: 'number', minimum: workers.length } }));
    const send = (body) => workers[0].send('worker', 'job', body, { until: 'processed' });
    for (const body of [2, 19, 0]) await send(body);
    assert.deepEqual(await rig.notes.take(3), ['abc', types, 'a']);
    await rig.change({ pick: `return { choose: prepareChoice((all) => (_, mayHave) => all.findLast(mayHave)) };` });
    for (const body of [7, 99]) await send(body);
    assert.deepEqual([bodiesOf(workers[7].got.all), bodiesOf(workers[19].got.all), errorsIn(server)], [[7], [99], []]);
  });

  it('may change its array, and is shown the candidates as they are the next time', async () => {
    await rig.serve({
      pick: `return { choose({ body }, all) {
        probe.note(all.map(({ type }) => type).join(''));
        return (body === 'reverse' ? all.reverse() : all)[0];
      } };`,
    });
    const [a, b] = [await worker('a'), await worker('b')];
    const send = (body) => a.send('worker', 'job', body, { until: 'processed' });
    for (const body of [0, 'reverse', 1]) await send(body);
    await b.update({ type: 'c' });
    await send(2);
    assert.deepEqual(await rig.notes.take(4), ['ab', 'ab', 'ab', 'ac']);
    assert.deepEqual(bodiesOf(b.got.all), ['reverse']);
  });

  it("keeps a session's mail whose body leaves the memory while an async hook thinks", async () => {
    await rig.serve({
      pick: `return { async choose({ body, event }, all) {
        if (body === 'second') probe.note(body), await probe.gate('answer');
        if (event === 'job') return all.find(({ type }) => type === 'a');
      } };`,
    });
    const finish = gate();
    const schema = { type: 'string' };
    const a = await worker('a', { schema, handler: () => finish });
    await worker('b', { schema: { ...schema, maxLength: 10 } });
    const shop = await rig.connect({ name: 'shop', events: { large: {} } });
    await shop.send('worker', 'job', 'busy');
    await shop.send('worker', 'job', 'second', { sticky: 's' });
    await rig.notes.next();
    await shop.send('worker', 'job', 'first', { sticky: 's', priority: 1 });
    for (const _ of upTo(5)) await shop.send('shop', 'large', new Uint8Array(10 * 2 ** 20));
    rig.gate('answer').resolve();
    await shop.services();
    finish.resolve();
    assert.deepEqual(await shop.deadLetters(), []);
    assert.deepEqual(bodiesOf(await a.got.take(3)), ['busy', 'first', 'second']);
  });

  const PREPARED = `prepareChoice((all, event) => {
    const typesOf = (some) => some.map(({ type }) => type).join('');
    probe.note(event + ' among ' + typesOf(all));
    return (message, mayHave) => (probe.note(typesOf(all.filter(mayHave))), all.find(mayHave));
  })`;

  it('is prepared once for each set of candidates, and told whom each message bars', async () => {
    await rig.serve({ pick: `return { choose: ${PREPARED} };` });
    const [a, b] = [await worker('a'), await worker('b', { schema: { type: 'number' } }), await worker('c')];
    const send = (body, options) => a.send('worker', 'job', body, { until: 'processed', ...options });
    for (const body of [0, 'text', 1, 'more']) await send(body);
    assert.deepEqual(await rig.notes.take(6), ['job among abc', 'abc', 'job among ac', 'ac', 'abc', 'ac']);
    await send(2, { excludeSelf: true });
    await send(3, { copies: 2 });
    assert.deepEqual(await rig.notes.take(3), ['bc', 'abc', 'bc']);
    await b.update({ type: 'd' });
    await send(4);
    assert.deepEqual(await rig.notes.take(2), ['job among adc', 'adc']);
  });

  it('may call a prepared hook as a plain one', async () => {
    await rig.serve({
      pick: `const pick = ${PREPARED}; return { choose: (message, all) => pick(message, all.slice(1)) };`,
    });
    const [a, b] = [await worker('a'), await worker('b')];
    await a.send('worker', 'job', 0, { until: 'processed' });
    assert.deepEqual([await rig.notes.take(2), bodiesOf(b.got.all)], [['job among b', 'b'], [0]]);
  });

  for (const change of ['the candidates', 'the reflex'])
    it(`is asked again about a copy that it has left waiting, after a change of ${change}`, async () => {
      await rig.serve({
        pick: `return { choose: ({ body }) => (probe.note(body), body === 'gate' ? probe.gate('go').then(() => undefined) : undefined) };`,
      });
      const busy = await worker('a', { handler: () => rig.gate('end') });
      const delivered = busy.send('worker', 'job', 'gate', { until: 'delivered' });
      await busy.send('worker', 'job', 'urgent', { priority: 9, until: 'delivered' });
      rig.gate('go').resolve();
      await busy.services();
      if (change === 'the reflex')
        await rig.change({ pick: `return { choose: ({ body }) => void probe.note(body) };` });
      else await worker('b');
      rig.gate('end').resolve();
      await delivered;
      assert.deepEqual(rig.notes.all, ['gate', 'urgent', 'gate']);
    });

  const AMONG_NEAR = `prepareChoice((all, _, leastLoaded) => leastLoaded(all.filter(({ type }) => type !== 'far')))`;

  for (const [kind, hook] of Object.entries({ prepared: 'pick', plain: '(message, all) => pick(message, all)' }))
    it(`finds the least loaded of some that may have the copy, in a ${kind} hook`, async () => {
      await rig.serve({ pick: `const pick = ${AMONG_NEAR}; return { choose: ${hook} };` });
      const started = new Arrivals();
      const hire = (type, concurrency, priority = 0) => {
        const handler = (body) => (started.push(type), rig.gate(`end ${body}`));
        return rig.receiver('worker', 'job', { concurrency, handler }, { type, priority });
      };
      const [small, large] = [await hire('small', 1), await hire('large', 3), await hire('far', 9, 1)];
      const ended = [];
      const taker = async (sender, options) => {
        ended.push(sender.send('worker', 'job', ended.length, { until: 'processed', ...options }));
        return started.next();
      };
      assert.equal(await taker(small, { excludeSelf: true }), 'large');
      assert.deepEqual(
        [await taker(large), await taker(large), await taker(large), await taker(large)],
        ['small', 'large', 'large', 'far'],
      );
      for (const n of [0, 1]) await Promise.all([rig.gate(`end ${n}`).resolve(), ended[n]]);
      assert.deepEqual([await taker(large), await taker(large), await taker(large)], ['small', 'large', 'far']);
      await Promise.all(ended.map((end, n) => (rig.gate(`end ${n}`).resolve(), end)));
    });

  it('says so if leastLoaded is given what is no candidate', async () => {
    const server = await rig.serve({
      pick: `return { choose: prepareChoice((all, _, leastLoaded) => leastLoaded([{ ...all[0] }])) };`,
    });
    await (await worker('a')).send('worker', 'job', 0);
    await server.logs.find(({ reason }) => /leastLoaded takes only candidates/.test(reason));
  });

  it('holds a copy back while a prepared hook names one that may not have it', async () => {
    const server = await rig.serve({ pick: `return { choose: prepareChoice((all) => () => all[0]) };` });
    const [a, b] = [await worker('a'), await worker('b')];
    await a.send('worker', 'job', 0, { excludeSelf: true });
    await server.logs.find(({ reason }) => /not one of the candidates/.test(reason));
    await rig.change({}, []);
    assert.deepEqual([(await b.got.next()).attempt, a.got.all], [1, []]);
  });

  it('lets no copy overtake the mail of another event that waits for the one named', async () => {
    await rig.serve({
      pick: `return { choose: ({ body }, all) => body === 'gate' ? probe.gate('go').then(() => all[0]) : all.at(-1) };`,
    });
    const got = new Arrivals();
    const handling = { concurrency: 9, handler: got.push };
    const first = await worker('a', { concurrency: 9 });
    await rig.connect({ name: 'worker', events: { job: handling, note: handling } });
    await first.send('worker', 'job', 'gate');
    await Promise.all([first.send('worker', 'note', 0), first.send('worker', 'job', 1)]);
    rig.gate('go').resolve();
    assert.deepEqual(await got.take(2), [0, 1]);
  });

  it('lets no copy overtake what is held back for the one named', async () => {
    const server = await rig.serve({
      pick: `return { choose: (message, all) => all[1], onDeliver({ body }) { if (body === 0) throw new Error('broken'); } };`,
    });
    const [a, b] = [await rig.receiver('first', 'job', {}, { priority: 1 }), await rig.receiver('second', 'job')];
    for (const n of upTo(2)) await a.send('*', 'job', n);
    await server.logs.find(({ hook }) => hook === 'onDeliver');
    await rig.change({ pick: 'return { choose: (message, all) => all[1] };' });
    assert.deepEqual(bodiesOf(await b.got.take(2)), [0, 1]);
  });

  it('does not keep a further copy back while the first waits for a busy one', async () => {
    await rig.serve({ pick: `return { choose: ({ body }, all) => all.at(body === 'later' ? -1 : 0) };` });
    const [a, b] = [await worker('a', { handler: () => gate() }), await worker('b')];
    for (const [body, copies] of [
      ['busy', 1],
      ['twice', 2],
      ['later', 1],
    ])
      await b.send('worker', 'job', body, { copies });
    assert.deepEqual([bodiesOf(await b.got.take(2)), bodiesOf(a.got.all)], [['twice', 'later'], ['busy']]);
  });

  it('shows what has changed while an earlier hook waited', async () => {
    await rig.serve({
      slow: `return { async choose(message, all) { probe.note(); await probe.gate('go'); probe.note(all.map(({ free }) => free)); } };`,
      pick: `return { choose(message, all) { probe.note(all[1].type); } };`,
    });
    const [a, b] = [await worker('a'), await worker('b')];
    await Promise.all([b.send('worker', 'job', 0), rig.notes.next()]);
    await Promise.all([a.close(), b.update({ type: 'c' })]);
    rig.gate('go').resolve();
    assert.deepEqual(await rig.notes.take(2), [[false, true], 'c']);
  });

  const PICK_FIRST = `(first, { body }) => body === 1 ? (probe.note(), probe.gate('go').then(() => first)) : first`;
  for (const [kind, hook] of Object.entries({
    plain: '(message, all) => pick(all.shift(), message)',
    prepared: 'prepareChoice((all) => (message, mayHave) => pick(all.find(mayHave), message))',
  })) {
    it(`chooses again, with no error, if the one that a ${kind} hook names has lost its room for a session`, async () => {
      const server = await rig.serve({ pick: `const pick = ${PICK_FIRST}; return { choose: ${hook} };` });
      const [a, b] = [await rig.receiver('worker', 'job', {}, { maxSessions: 2 }), await worker('b')];
      await b.send('worker', 'job', 0, { sticky: 'one', until: 'processed' });
      await Promise.all([b.send('worker', 'job', 1, { sticky: 'two' }), rig.notes.next()]);
      await a.update({ maxSessions: 1 });
      rig.gate('go').resolve();
      assert.deepEqual([(await b.got.next()).body, errorsIn(server)], [1, []]);
    });
  }

  /** Workers with these names, and a way to send to them all that has the hook name one. */
  async function underQuotas(quotas, names) {
    await rig.serve({
      pick: `return { quotas: ${JSON.stringify(quotas)}, choose: ({ body }, all) => all.find(({ name }) => name === body) };`,
    });
    const started = new Arrivals();
    const handler = (name) => new Promise((finish) => started.push({ name, finish }));
    const [sender] = await Promise.all(names.map((name) => rig.receiver(name, 'job', { handler })));
    const send = (name, options) => sender.send('*', 'job', name, options);
    /** Resolves to a function that has it handled to its end. */
    async function occupy(name) {
      const processed = send(name, { until: 'processed' });
      const { finish } = await started.next();
      return () => (finish(), processed);
    }
    return { started, send, occupy };
  }

  it("gives a quota's room to mail that waits for the one named, by its turn", async () => {
    const { started, send, occupy } = await underQuotas([{ concurrency: 2 }], ['a', 'b', 'c', 'd']);
    const freeA = await occupy('a');
    await send('a');
    const freeB = await occupy('b');
    await Promise.all([send('d'), send('c', { priority: 9 })]);
    await freeA();
    assert.equal((await started.next()).name, 'c');
    await freeB();
    assert.equal((await started.next()).name, 'a');
  });

  it('starts mail that waits for the one named once both of its quotas have room', async () => {
    const quotas = ['x*', '*y'].map((service) => ({ match: { service }, concurrency: 1 }));
    const { started, send, occupy } = await underQuotas(quotas, ['x', 'y', 'xy', 'free']);
    const [freeX, freeY] = [await occupy('x'), await occupy('y')];
    await send('xy');
    await freeX();
    const freeXAgain = await occupy('x');
    await freeY();
    assert.equal(started.all.length, 3);
    await freeXAgain();
    assert.equal((await started.next()).name, 'xy');
  });

  it('chooses again if the one named has left meanwhile', async () => {
    await rig.serve({
      pick: `return { async choose(message, all) { probe.note(); await probe.gate('go'); return all.find(({ type }) => type === 'a'); } };`,
    });
    const [a, b] = [await worker('a'), await worker('b')];
    await Promise.all([b.send('worker', 'job', 0), b.send('worker', 'job', 1), rig.notes.next()]);
    await a.close();
    rig.gate('go').resolve();
    assert.deepEqual(bodiesOf(await b.got.take(2)), [0, 1]);
  });

  it('holds a copy back while it names something else, and is not asked about a broadcast', async () => {
    const server = await rig.serve({ pick: `return { choose: (message, all) => ({ ...all[0] }) };` });
    const a = await worker('a');
    await a.broadcast('worker', 'job', 0, { until: 'processed' });
    await a.send('worker', 'job', 1);
    await server.logs.find(({ hook }) => hook === 'choose');
    assert.equal(a.got.all.length, 1);
    await rig.change({}, []);
    assert.equal((await a.got.take(2))[1].attempt, 1);
  });
});

describe('onDeliver', () => {
  const rig = useReflexRig();

  it('skips a receiver, or changes its copy alone', async () => {
    await rig.serve({
      a: `return { onDeliver: ({ body }, { type }) => ({ spy: { reject: 'no' }, guest: { change: { body: 'hidden', headers: { cut: true } } } })[type] };`,
    });
    const [spy, guest, member] = await Promise.all(
      ['spy', 'guest', 'member'].map((type) => rig.receiver('room', 'say', {}, { type })),
    );
    await member.broadcast('room', 'say', 'secret', { until: 'processed' });
    assert.deepEqual(
      [spy, guest, member].map(({ got }) => bodiesOf(got.all)),
      [[], ['hidden'], ['secret']],
    );
    assert.deepEqual([guest.got.all[0].headers, member.got.all[0].headers], [{ cut: true }, {}]);
    await Promise.all(upTo(6).map((n) => member.send('room', 'say', n, { until: 'processed' })));
    assert.deepEqual(spy.got.all, []);
    await refused(member.send({ type: 'spy' }, 'say', 1, { until: 'processed' }), 'REJECTED');
    assert.equal((await member.deadLetters()).length, 1);
  });

  it('fails a further copy that all without one are skipped for', async () => {
    await rig.serve({
      a: `return { onDeliver: (message, { type }) => (type === 'spy' ? { reject: 'no' } : undefined) };`,
    });
    const member = await rig.receiver('room', 'say', { handler: () => gate() });
    await rig.receiver('room', 'say', {}, { type: 'spy' });
    await refused(member.send('room', 'say', 0, { copies: 2, until: 'processed' }), 'REJECTED');
  });

  it('asks each receiver at most once about each of several copies that it rejects', async () => {
    await rig.serve({
      a: `return { async onDeliver() { probe.note(); await new Promise(setImmediate); return { reject: 'no' }; } };`,
    });
    const [one] = await Promise.all(upTo(3).map(() => rig.receiver('room', 'say')));
    const dead = listen(one, 'undeliverable');
    await one.send('room', 'say', 0, { copies: 2 });
    assert.deepEqual(
      (await dead.take(2)).map(({ reason }) => reason.code),
      ['REJECTED', 'REJECTED'],
    );
    assert.ok(rig.notes.all.length <= 6, `it was asked ${rig.notes.all.length} times`);
  });

  it("keeps a copy's place in a quota while it is judged, also through a change of the quota", async () => {
    await rig.serve({
      a: `return { quotas: [{ concurrency: 1 }], onDeliver: ({ body }) => (body === 0 ? probe.gate('go') : undefined) };`,
    });
    const got = new Arrivals();
    const [shop] = await Promise.all(upTo(2).map(() => rig.receiver('shop', 'pay', { handler: got.push })));
    for (const n of upTo(2)) await shop.send('shop', 'pay', n);
    await rig.change({ a: 'return { quotas: [{ concurrency: 1, capacity: 9 }] };' });
    await shop.services();
    rig.gate('go').resolve();
    assert.deepEqual(await got.take(2), [0, 1]);
  });

  it('judges envelopes() and get() too', async () => {
    await rig.serve({
      a: `return { onDeliver: async ({ body }) => body === 0 ? { reject: 'no' } : { change: { body: 'changed' } } };`,
    });
    const box = await rig.connect({ name: 'box', events: { put: {} } });
    const [, { id }] = await Promise.all([box.send('box', 'put', 0), box.send('box', 'put', 1)]);
    assert.deepEqual(
      (await box.envelopes()).map((envelope) => envelope.id),
      [id],
    );
    assert.equal((await box.get()).body, 'changed');
  });

  it('lets no copy that it holds up overtake those that a receiver hands back', async () => {
    await rig.serve({ a: `return { onDeliver: ({ body }) => body === 2 ? probe.gate('go') : undefined };` });
    const got = new Arrivals();
    const rpc = await openRpc(rig, (message) => (got.push(message), new Promise(() => {})));
    await rpc.request('hello', { service: { name: 'shop', events: { pay: {} } } });
    await rpc.request('prefetch', { event: 'pay', count: 8 });
    for (const body of upTo(3)) await rpc.request('send', { to: 'shop', event: 'pay', body });
    const [, second] = await got.take(2);
    await rpc.request('prefetch', { event: 'pay', count: 8, recallFrom: second.tag });
    rig.gate('go').resolve();
    assert.deepEqual(bodiesOf(await got.take(2)), [1, 2]);
  });

  it('keeps the order through async hooks', async () => {
    await rig.serve({
      a: `return { onDeliver: ({ body }) => body % 3 ? undefined : new Promise((go) => setImmediate(go)) };`,
    });
    const shop = await rig.receiver('shop', 'pay');
    await Promise.all(upTo(300).map((n) => shop[n % 5 ? 'send' : 'broadcast']('shop', 'pay', n)));
    assert.deepEqual(bodiesOf(await shop.got.take(300)), upTo(300));
  });

  const faults = {
    throws: 'throw new Error("broken")',
    'returns a boolean': 'return true',
    hangs: 'return new Promise(() => {})',
    'makes a body that the schema refuses': 'return { change: { body: "text" } }',
  };
  for (const [fault, code] of Object.entries(faults)) {
    it(`holds mail back in order, spending no attempt, while it ${fault}`, async () => {
      const server = await rig.serve({ a: `return { onDeliver({ body }) { if (body === 0) { ${code}; } } };` }, [
        { use: 'a', timeoutMs: 30 },
      ]);
      const shop = await rig.receiver('shop', 'pay', { retry: { attempts: 1 }, schema: { type: 'number' } });
      const sender = await rig.connect();
      await Promise.all(upTo(5).map((n) => sender.send('shop', 'pay', n)));
      await server.logs.find(({ level }) => level === 50);
      await shop.send('shop', 'pay', 99);
      assert.equal((await shop.got.next()).body, 99);
      await rig.change({ a: 'return { onDeliver() {} };' });
      assert.deepEqual(
        (await shop.got.take(5)).map(({ body, attempt }) => [body, attempt]),
        upTo(5).map((n) => [n, 1]),
      );
    });
  }

  it('lets no other instance of the service get ahead of a held copy, and tries again by itself', async () => {
    await rig.serve({
      a: `return { onDeliver({ body }) { if (body === 0 && !state.failed) { state.failed = true; throw new Error('once'); } probe.note(body); } };`,
    });
    const [first] = [await rig.receiver('shop', 'pay'), await rig.receiver('shop', 'pay')];
    await Promise.all(upTo(4).map((n) => first.send('shop', 'pay', n)));
    assert.deepEqual(await rig.notes.take(4), upTo(4));
  });
});
