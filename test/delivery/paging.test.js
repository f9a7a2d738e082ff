import assert from 'node:assert/strict';
import { ReflexError } from 'reflexmq';
import { bodies, eventually, gate, range, refused } from '../support/rig.js';
import { openRpc } from '../wire/sockets.js';
import { fatal, takeAll, throwing, useMailRig } from './support.js';

const WINDOW = 64;
const COUNT = 1500;

describe('mail that is paged out', () => {
  const rig = useMailRig();
  const start = (limits) => rig.server({ limits: { residentMessages: WINDOW, ...limits } });
  const inMemory = () => {
    const { copies, dead, paged } = rig.main.core.capacity;
    return copies + dead - paged;
  };
  const pagedOut = () => eventually(() => rig.main.core.capacity.paged > 0 && inMemory() <= 5 * WINDOW);
  const fill = async (sender, options = () => ({}), count = COUNT, verb = 'send') => {
    const sent = await Promise.all(range(count).map((n) => sender[verb]('worker', 'job', n, options(n))));
    await pagedOut();
    return sent.map(({ id }) => id);
  };
  const away = async (limits, settings) => {
    await start(limits);
    await rig.warm({}, settings);
    return rig.connect({ key: 'sender' });
  };
  const back = (handler, settings) => rig.worker(handler, settings, { key: 'w' });
  const onDisk = (ids) => ids.slice(200).find((id) => rig.main.core.pageIn.mayHave(id));
  /** Scans of the table wait from now until `release`. `reached` resolves once one does. */
  const holdScans = (table, when = () => true) => {
    const { journal } = rig.main;
    const [{ scan }, reached, open] = [journal, gate(), gate()];
    journal.scan = async (name, keys) => {
      if (name === table && when()) await (reached.resolve(), open);
      return scan(name, keys);
    };
    return { reached, release: open.resolve };
  };
  const failAll = async (options) => {
    await start();
    const sender = await rig.connect();
    const worker = await back(throwing(fatal()), { concurrency: 50 });
    const sent = await Promise.all(range(COUNT).map((n) => sender.send('worker', 'job', n, options?.(n))));
    await eventually(() => rig.main.core.deadLetters.size === COUNT);
    await worker.close();
    await pagedOut();
    return { sender, ids: sent.map(({ id }) => id) };
  };

  for (const restart of [false, true]) {
    it(`keeps one order with other mail, by priority, ${restart ? 'over a restart' : 'without a restart'}`, async () => {
      const sender = await away();
      const optionsOf = (n) => ({
        priority: n % 3,
        headers: { n },
        delivery: n % 7 === 0 ? 'persistent' : 'guaranteed',
        orderKey: n % 50 === 0 ? `key ${n}` : undefined,
      });
      await fill(sender, optionsOf);
      if (restart) await rig.restart(sender);
      assert.equal((await sender.processing('worker', 'job')).waiting, COUNT);
      const got = await (await back()).got.take(COUNT);
      assert.deepEqual(
        bodies(got),
        range(COUNT).sort((a, b) => (b % 3) - (a % 3) || a - b),
      );
      assert.ok(got.every(({ body, headers }) => headers.n === body));
      await rig.assertEmpty();
    });
  }

  it('is gathered from many queues and from single commits, and one service gets it in order', async () => {
    await start();
    const events = (settings) => Object.fromEntries(range(10).map((n) => [`e${n}`, settings]));
    const box = await rig.connect({ name: 'worker', events: events({}) });
    for (const n of range(600)) await box.send('worker', `e${n % 10}`, n);
    await pagedOut();
    assert.deepEqual(bodies(await takeAll(box)), range(600));
    await rig.assertEmpty();
  });

  it('is found by id, by get(), clear(), status() and locate', async () => {
    await start();
    const box = await rig.mailbox('worker');
    const ids = await fill(box, undefined, COUNT, 'submit');
    assert.equal((await box.status(ids[300])).state, 'waiting');
    assert.equal((await box.admin('locate', { id: ids[500] }))[0].state, 'waiting');
    assert.equal(await box.clear(ids[700]), true);
    assert.equal(await box.clear(ids[700]), false);
    assert.deepEqual(bodies(await takeAll(box, { id: ids[900] })), [900]);
    assert.equal(await box.get({ id: `${ids[0]}00000` }), undefined);
    assert.deepEqual(
      bodies(await takeAll(box)),
      range(COUNT).filter((n) => n !== 700 && n !== 900),
    );
  });

  it('is searched in order by get() and envelopes()', async () => {
    await start();
    const box = await rig.mailbox('worker');
    const ids = await fill(box, (n) => ({ headers: { kind: n % 100 } }));
    const match = { headers: { kind: 42 } };
    const wanted = range(COUNT).filter((n) => n % 100 === 42);
    const idsOf = (envelopes) => envelopes.map(({ id }) => id);
    assert.deepEqual(
      idsOf(await box.envelopes(match)),
      wanted.map((n) => ids[n]),
    );
    assert.deepEqual(idsOf(await box.envelopes({}, { limit: 700 })), ids.slice(0, 700));
    assert.equal(await box.get({ headers: { kind: 100 } }), undefined);
    assert.deepEqual(bodies(await takeAll(box, match)), wanted);
    assert.deepEqual(
      bodies(await takeAll(box)),
      range(COUNT).filter((n) => n % 100 !== 42),
    );
    await rig.assertEmpty();
  });

  it('stays out of memory while a schema refuses it, and goes to the next worker', async () => {
    const sender = await away();
    await fill(sender);
    const picky = await rig.worker(undefined, { schema: { type: 'integer', multipleOf: 500 } });
    assert.deepEqual(bodies(await picky.got.take(3)), [0, 500, 1000]);
    await sender.send('worker', 'job', 2000);
    assert.deepEqual(bodies(await picky.got.take(1)), [2000]);
    await pagedOut();
    await picky.close();
    assert.deepEqual(
      bodies(await (await back()).got.take(COUNT - 3)),
      range(COUNT).filter((n) => n % 500 !== 0),
    );
    await rig.assertEmpty();
  });

  it('comes due in order, and never early', async () => {
    const sender = await away();
    const sentAt = performance.now();
    await fill(sender, (n) => ({ delayMs: n % 2 === 0 ? 1500 : 3_600_000 }));
    await rig.restart(sender);
    const worker = await back();
    await worker.got.take(1);
    assert.ok(performance.now() - sentAt >= 1490);
    await worker.got.take(COUNT / 2 - 1);
    assert.deepEqual(
      bodies(worker.got.all),
      range(COUNT).filter((n) => n % 2 === 0),
    );
    const [queue] = (await sender.admin('queues', {})).queues;
    assert.equal(queue.delayed, COUNT / 2);
  });

  it('expires with no worker, and tells a sender that waits', async () => {
    const sender = await away();
    const waiting = refused(sender.send('worker', 'job', -1, { ttlMs: 1500, until: 'processed' }), 'TIMEOUT');
    await fill(sender, (n) => ({ ttlMs: n % 2 === 0 ? 1500 : undefined }));
    assert.equal((await waiting).outcome, 'refused');
    await eventually(() => rig.main.core.deadLetters.size === COUNT / 2 + 1);
    assert.deepEqual(
      bodies(await (await back()).got.take(COUNT / 2)),
      range(COUNT).filter((n) => n % 2 === 1),
    );
  });

  it('fails when its worker stays away, unless it is persistent', async () => {
    await start();
    await rig.warm({ reconnectTimeoutMs: 1500 });
    await fill(await rig.connect(), (n) => ({ delivery: n % 3 === 0 ? 'persistent' : 'guaranteed' }));
    await eventually(() => rig.main.core.deadLetters.size === (COUNT * 2) / 3);
    await pagedOut();
    assert.deepEqual(
      bodies(await (await back()).got.take(COUNT / 3)),
      range(COUNT).filter((n) => n % 3 === 0),
    );
  });

  it('answers the repeat of an idempotent send that waits for its end', async () => {
    const sender = await away();
    const options = { idempotencyKey: 'once', until: 'processed' };
    const first = sender.send('worker', 'job', -1, options);
    await fill(sender);
    const repeat = sender.send('worker', 'job', -2, options);
    const worker = await back();
    assert.equal((await repeat).id, (await first).id);
    assert.deepEqual(bodies(await worker.got.take(COUNT + 1)), [-1, ...range(COUNT)]);
  });

  it('keeps its ids from a sender that has been forgotten and comes back', async () => {
    const other = await away();
    const visit = async () => {
      const rpc = await openRpc(rig);
      await rpc.request('hello', { secret: 'sixteen or more characters' });
      const { id } = await rpc.request('send', { to: 'worker', event: 'job', body: -1 });
      await rpc.request('leave', {});
      return id;
    };
    const first = await visit();
    await fill(other);
    assert.notEqual(await visit(), first);
    assert.deepEqual(bodies(await (await back()).got.take(COUNT + 2)), [-1, ...range(COUNT), -1]);
  });

  it('counts against the limit of its queue, also after a restart', async () => {
    const sender = await away({ queueMessages: COUNT });
    await fill(sender);
    await rig.restart(sender);
    await refused(sender.send('worker', 'job', 0), 'CAPACITY_EXCEEDED');
  });

  it('is not read on while its worker fails on everything', async () => {
    const sender = await away();
    await fill(sender, undefined, 4000);
    const worker = await back(throwing(new Error('down')), { retry: { backoffMs: 60_000 } });
    await worker.got.take(WINDOW);
    await eventually(async () => (await sender.processing('worker', 'job')).running === 0);
    await sender.send('worker', 'job', 'last');
    assert.ok(inMemory() < 1000, `${inMemory()} are in memory`);
  });

  describe('while a worker fails on everything', () => {
    const retry = { backoffMs: 60_000 };
    const failing = async () => {
      const sender = await away();
      await fill(sender);
      const events = { job: { handler: throwing(new Error('down')), retry }, ping: { handler: () => 'pong' } };
      await rig.connect({ name: 'worker', key: 'w', events });
      await eventually(async () => (await sender.processing('worker', 'job')).running === 0 && isBackingOff());
      return sender;
    };
    const isBackingOff = () => rig.main.core.capacity.retrying > WINDOW;

    it('does not hold up its other events', async () => {
      assert.equal(await (await failing()).request('worker', 'ping'), 'pong');
    });

    it('is read on for a service that has failed once', async () => {
      await failing();
      const box = await rig.mailbox('other', { retry });
      await Promise.all(range(COUNT).map((n) => box.send('other', 'job', n)));
      await eventually(() => rig.main.core.runs.byId.size === 2 && inMemory() < COUNT);
      await (await box.get()).nack(new Error('once'));
      assert.deepEqual(bodies(await takeAll(box)), range(COUNT - 1, 1));
    });

    it('lets get() answer, and is read on once the failed mail has gone', async () => {
      await start();
      const box = await rig.mailbox('worker', { retry });
      const ids = await fill(box);
      const failed = [];
      for (let message; (message = await box.get()); await message.nack(new Error('down'))) failed.push(message.id);
      assert.ok(failed.length < COUNT);
      assert.deepEqual(bodies(await takeAll(box, { id: ids[1000] })), [1000]);
      const next = box.get({}, { timeoutMs: 60_000 });
      await Promise.all(failed.map((id) => box.clear(id)));
      assert.equal((await next).body, failed.length);
    });
  });

  for (const prefetch of [0, 1024]) {
    it(`leaves room for other mail while many workers ${prefetch ? 'that prefetch stall' : 'are slow'}`, async () => {
      const residentBytes = 4 * 1024 * 1024;
      await start({ residentBytes });
      const { capacity, leases, registry } = rig.main.core;
      const [sender, finish] = [await rig.receiver('bystander', 'echo', { handler: (n) => n }), gate()];
      const names = range(40).map((n) => `worker-${n}`);
      const options = (n) => ({ delivery: 'persistent', headers: { n } });
      for (const name of names) await Promise.all(range(256).map((n) => sender.send(name, 'job', n, options(n))));
      await sender.pause({ name: 'worker-*' });
      const workers = await Promise.all(names.map((name) => rig.receiver(name, 'job', { handler: () => finish })));
      for (const { id } of workers) leases.prefetch(registry.services.get(id), 'job', prefetch);
      await sender.resume({ name: 'worker-*' });
      await Promise.all(workers.map(({ got }) => got.next()));
      await eventually(() => capacity.residentBytes < residentBytes / 2);
      assert.equal(await sender.request('bystander', 'echo', 1), 1);
      finish.resolve();
      for (const { got } of workers) assert.deepEqual(bodies(await got.take(255)), range(255, 1));
      await rig.assertEmpty();
    });
  }

  it('leaves memory again after listings have found it', async () => {
    await start();
    const box = await rig.mailbox('worker');
    await fill(box, (n) => ({ headers: { kind: n % 2 } }));
    for (const kind of range(2)) await box.envelopes({ headers: { kind } });
    await pagedOut();
  });

  it('leaves memory after the store has had no room to gather it', async () => {
    await start();
    const { core } = rig.main;
    const box = await rig.connect({ name: 'worker', events: { a: {}, b: {} } });
    const regroup = core.segments.regroup.bind(core.segments);
    core.segments.regroup = () => Promise.resolve([]);
    await Promise.all(range(COUNT).map((n) => box.send('worker', n % 2 ? 'a' : 'b', n)));
    await eventually(() => core.segments.waiting.weight <= WINDOW);
    core.segments.regroup = regroup;
    await pagedOut();
  });

  it('has a result for a job that ends while it is looked for', async () => {
    const sender = await away();
    const id = onDisk(await fill(sender, undefined, COUNT, 'submit'));
    const hold = holdScans('ids');
    const status = sender.status(id);
    await hold.reached;
    // So large that the first results are soon only on disk.
    await back(() => 'x'.repeat(4000), { concurrency: 50 });
    await rig.settled();
    await rig.main.core.committer.flush();
    hold.release();
    assert.equal((await status).state, 'done');
  });

  it('is not said to be gone by a partition that stops', async () => {
    const sender = await away();
    const ids = await fill(sender, undefined, COUNT, 'submit');
    const { core } = rig.main;
    const owner = core.lanes.byOrigin.values().next().value;
    core.stop();
    await refused(core.results.status(onDisk(ids), owner), 'DISCONNECTED');
  });

  it('leaves no call waiting at a partition that stops with its last commit refused', async () => {
    const sender = await away();
    const ids = await fill(sender);
    const { core, journal } = rig.main;
    // A page-out that is under way would keep the first call waiting too.
    await eventually(async () => {
      const { written } = core.runs;
      await core.committer.flush();
      await core.committer.flush();
      await written;
      return written === core.runs.written;
    });
    journal.failing = true;
    await core.pageIn.withMessage(onDisk(ids), () => {});
    const found = refused(
      core.pageIn.withMessage(onDisk(ids), () => {}),
      'DISCONNECTED',
    );
    await rig.main.close();
    await found;
  });

  it('is all there after commits have failed while it was moved', async () => {
    const sender = await away();
    const sent = [];
    for (const round of range(15)) {
      await Promise.all(
        range(100).map((n) =>
          sender.send('worker', 'job', (sent[round * 100 + n] = round * 100 + n), { priority: n % 2 }),
        ),
      );
      rig.main.journal.failing = true;
      await refused(sender.send('worker', 'job', 'lost'), 'STORE_FAILED');
      rig.main.journal.failing = false;
      await rig.main.core.committer.flush();
    }
    await rig.restart(sender);
    assert.deepEqual(
      bodies(await (await back()).got.take(COUNT)),
      sent.sort((a, b) => (b % 2) - (a % 2) || a - b),
    );
    await rig.assertEmpty();
  });

  describe('as dead letters', () => {
    it('is listed oldest first, and purged and redriven by a filter', async () => {
      const { sender, ids } = await failAll((n) => ({ headers: { kind: n % 3 } }));
      await rig.restart(sender);
      const letters = await sender.deadLetters({ headers: { kind: 1 }, limit: 400, bodies: true });
      assert.deepEqual(
        bodies(letters),
        range(1200).filter((n) => n % 3 === 1),
      );
      assert.deepEqual(bodies(await sender.deadLetters({ id: ids[1400], bodies: true })), [1400]);
      assert.equal(await sender.purge({ id: ids[0] }), 1);
      assert.equal(await sender.purge({ headers: { kind: 0 } }), COUNT / 3 - 1);
      assert.equal(await sender.redrive({}), (COUNT * 2) / 3);
      await pagedOut();
      assert.deepEqual(
        bodies(await (await back()).got.take((COUNT * 2) / 3)),
        range(COUNT).filter((n) => n % 3 !== 0),
      );
      await rig.assertEmpty();
    });

    describe('of a broadcast that another receiver takes later', () => {
      const halfFailed = async (count) => {
        await start();
        const sender = await rig.connect();
        await rig.receiver('all', 'job', { handler: throwing(fatal()), concurrency: 50 });
        const box = await rig.mailbox('all');
        await Promise.all(range(count).map((n) => sender.broadcast('all', 'job', n, { delivery: 'guaranteed' })));
        await eventually(() => rig.main.core.deadLetters.size === count);
        await eventually(() => rig.main.core.segments.waiting.weight <= WINDOW);
        return { sender, box };
      };

      it('leaves memory', async () => {
        const { box } = await halfFailed(800);
        await takeAll(box);
        await pagedOut();
      });

      it('is purged though it is paged out meanwhile', async () => {
        const { sender, box } = await halfFailed(300);
        const { core } = rig.main;
        await back(throwing(fatal()), { concurrency: 50 });
        await Promise.all(range(COUNT).map((n) => sender.send('worker', 'job', n)));
        await eventually(() => core.deadLetters.size === COUNT + 300 && core.capacity.paged > 1000);
        const hold = holdScans('pages', () => core.deadLetters.size < COUNT + 300);
        const purged = sender.purge({});
        await hold.reached;
        await takeAll(box);
        hold.release();
        assert.equal(await purged, COUNT + 300);
      });
    });

    for (const call of ['redrive', 'purge']) {
      it(`does not call a ${call} refused that the store has stopped halfway`, async () => {
        const { sender } = await failAll();
        const { core, journal } = rig.main;
        const { scan } = journal;
        journal.scan = (name, keys) =>
          name === 'pages' && core.deadLetters.size < COUNT
            ? Promise.reject(new ReflexError('STORE_FAILED', 'it is away'))
            : scan(name, keys);
        await assert.rejects(sender[call]({}), { code: 'STORE_FAILED', outcome: 'unknown' });
        journal.scan = scan;
        assert.ok(core.deadLetters.size > 0 && core.deadLetters.size < COUNT);
      });
    }

    it('is redriven once, though it fails again meanwhile', async () => {
      const { sender } = await failAll();
      const worker = await back(throwing(fatal()), { concurrency: 50 });
      assert.equal(await sender.redrive({}), COUNT);
      await eventually(() => rig.main.core.deadLetters.size === COUNT);
      assert.equal(worker.got.all.length, COUNT);
    });

    it('is deleted after deadLetterMs', async () => {
      const { sender } = await failAll();
      rig.main.options.limits.deadLetterMs = 1;
      await rig.restart(sender);
      await eventually(() => rig.main.core.deadLetters.size === 0);
      await rig.assertEmpty();
    });

    it('is told to a sender that was away', async () => {
      const sender = await away();
      const ids = await fill(sender);
      await sender.close();
      await back(throwing(fatal()), { concurrency: 50 });
      await eventually(() => rig.main.core.deadLetters.size === COUNT);
      await pagedOut();
      const [told, all] = [new Set(), gate()];
      const again = await rig.connect({ key: 'sender' });
      again.on('undeliverable', ({ id }) => told.add(id).size === COUNT && all.resolve());
      await all;
      assert.deepEqual(told, new Set(ids));
    });
  });
});
