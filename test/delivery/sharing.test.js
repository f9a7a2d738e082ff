import assert from 'node:assert/strict';
import { tokenOf, usersOf } from '../shipped/policy-rig.js';
import { useReflexRig } from '../support/reflexes.js';
import { bodies, eventually, listen, range, refused } from '../support/rig.js';
import { fatal, throwing, useMailRig } from './support.js';

const MiB = 1024 * 1024;

/** Sends until one is refused. Resolves to how many were accepted, and that refusal. */
async function fill(send, atOnce = 100) {
  for (let count = 0; count < 50_000;) {
    const results = await Promise.allSettled(range(atOnce, count).map(send));
    count += results.filter(({ status }) => status === 'fulfilled').length;
    const error = results.find(({ reason }) => reason)?.reason;
    if (error) return { count, error };
  }
  assert.fail('nothing was refused');
}

describe('the memory of a server', () => {
  const rig = useMailRig();
  const limits = { residentBytes: 2 * MiB };
  const start = async (more) => {
    await rig.server({ limits: { ...limits, ...more } });
    await rig.warm();
    return rig.connect({ key: 'sender' });
  };
  const ordered = (sender, to) => (n) => sender.send(to, 'job', n, { orderKey: `order ${n}`, delivery: 'persistent' });

  const kinds = {
    'with an orderKey': (sender) => ordered(sender, 'worker'),
    'to all': (sender) => (n) => sender.broadcast('worker', 'job', n),
    'that is transient': (sender) => (n) => sender.send('worker', 'job', n, { delivery: 'transient' }),
    'for a new queue each time': (sender) => (n) => sender.send(`${n}`, 'job', n, { delivery: 'persistent' }),
  };
  for (const [kind, sendOf] of Object.entries(kinds)) {
    it(`refuses mail ${kind} at limits.residentBytes`, async () => {
      const { count, error } = await fill(sendOf(await start()));
      assert.equal(error.code, 'CAPACITY_EXCEEDED');
      assert.match(error.message, /limits\.residentBytes/);
      assert.ok(count > 300 && count < 3000, `${count} were accepted`);
    });
  }

  it('is as full after a restart, and has room again once the mail is handled', async () => {
    const sender = await start();
    const { count } = await fill(ordered(sender, 'worker'));
    await rig.restart(sender);
    const { count: more } = await fill((n) => ordered(sender, 'worker')(count + n), 1);
    assert.ok(more < 20, `${more} more were accepted`);
    const worker = await rig.worker(undefined, {}, { key: 'w' });
    assert.deepEqual(bodies(await worker.got.take(count + more)), range(count + more));
    await rig.assertEmpty();
    assert.equal(rig.main.core.capacity.held.residentBytes, 0);
    await ordered(sender, 'worker')(0);
  });

  it('takes any amount of mail that can be paged out, when other mail has filled its share', async () => {
    const sender = await start();
    for (const n of range(4)) await fill(ordered(sender, `greedy ${n}`));
    await Promise.all(range(10_000).map((n) => sender.send('worker', 'job', n, { headers: { n } })));
  });

  it('stops a redrive of more than fits, and keeps the rest as dead letters', async () => {
    const sender = await start({ residentMessages: 64 });
    const worker = await rig.worker(throwing(fatal()), { concurrency: 50 }, { key: 'w' });
    const { deadLetters, capacity } = rig.main.core;
    for (const round of range(15)) {
      await Promise.all(range(200, round * 200).map(ordered(sender, 'worker')));
      await eventually(() => capacity.copies === 0 && capacity.dead - capacity.paged <= 400);
    }
    await worker.close();
    await refused(sender.redrive({}), 'CAPACITY_EXCEEDED', /residentBytes.*the rest/);
    assert.ok(capacity.copies > 0 && deadLetters.size > 0);
    assert.equal(capacity.copies + deadLetters.size, 3000);
  });
});

describe('room that is short', () => {
  const rig = useReflexRig();
  const body = new Uint8Array(10_000);
  const rooms = {
    memoryBytes: { body, delivery: 'transient' },
    storeBytes: { body },
    residentBytes: { body: 0, orderKey: 'one' },
  };

  for (const [limit, { body, ...options }] of Object.entries(rooms)) {
    const start = async () => {
      const users = usersOf('quiet', 'greedy');
      for (const [namespace, user] of Object.entries(users)) user.namespace = namespace;
      const rules = [{ users: ['*'], register: ['*'], send: [{ to: '*' }] }];
      await rig.serve({}, [{ use: 'access', options: { users, rules } }], { limits: { [limit]: 8 * MiB } });
    };
    const mailbox = async (user, name) => {
      const service = await rig.connect({ token: tokenOf(user), name, events: { job: {} } });
      return () => service.send(name, 'job', body, options);
    };

    it(`in limits.${limit} is refused to the addressee that holds the most`, async () => {
      await start();
      const [stuck, other] = [await mailbox('greedy', 'stuck'), await mailbox('greedy', 'other')];
      const { error } = await fill(stuck);
      assert.match(error.message, new RegExp(`"stuck" has had its share: limits.${limit}`));
      await Promise.all(range(10).map(other));
      await refused(stuck(), 'CAPACITY_EXCEEDED');
    });

    it(`in limits.${limit} is refused to the namespace that holds the most`, async () => {
      await start();
      const quiet = await mailbox('quiet', 'app');
      for (let n = 0; !/this namespace/.test((await fill(await mailbox('greedy', `stuck${n}`))).error.message); n++);
      await Promise.all(range(10).map(quiet));
    });
  }
});

describe('broadcasts to a receiver that has vanished', () => {
  const rig = useMailRig();
  const start = async (limits, options) => {
    await rig.server({ limits });
    const tab = await rig.linked(undefined, {}, options);
    const errors = listen(tab, 'error');
    await tab.vanish();
    return { tab, errors, sender: await rig.connect() };
  };
  const broadcast = (sender, count, bodyOf = (n) => n) =>
    Promise.all(range(count).map((n) => sender.broadcast('worker', 'job', bodyOf(n))));
  const missed = (errors) => errors.find(({ code }) => code === 'MISSED');
  /** What it is given on its return. */
  const caughtUp = async (tab) => {
    await tab.comeBack();
    await tab.send('worker', 'job', 'last');
    await tab.got.find(({ body }) => body === 'last');
    return bodies(tab.got.all).slice(0, -1);
  };

  for (const restart of [false, true]) {
    it(`stop at limits.absentCopies, and it is told once${restart ? ', also after a restart' : ''}`, async () => {
      const { tab, errors, sender } = await start({ absentCopies: 3 });
      const sent = await broadcast(sender, 5);
      assert.deepEqual(
        sent.map(({ overflowed }) => overflowed),
        [undefined, undefined, undefined, 1, 1],
      );
      await refused(sender.broadcast('worker', 'job', 5, { until: 'delivered' }), 'CAPACITY_EXCEEDED', /absentCopies/);
      assert.deepEqual(await sender.deadLetters(), []);
      if (restart) await rig.restart(sender);
      assert.deepEqual(await caughtUp(tab), [0, 1, 2]);
      await missed(errors);
      // On a cluster, each partition answers.
      await eventually(async () => ![await rig.main.core.missed.has(tab.id)].flat().includes(true));
      await tab.vanish();
      await tab.comeBack();
      await tab.services();
      assert.equal(errors.all.filter(({ code }) => code === 'MISSED').length, 1);
    });
  }

  for (const options of [{ key: 'w' }, { disconnect: 'warm' }]) {
    it(`are all kept if it has ${JSON.stringify(options)}`, async () => {
      const { tab, errors, sender } = await start({ absentCopies: 3, messages: 5 }, options);
      await broadcast(sender, 5);
      await refused(sender.broadcast('worker', 'job', 5), 'CAPACITY_EXCEEDED');
      await tab.comeBack();
      assert.deepEqual(bodies(await tab.got.take(5)), range(5));
      assert.ok(errors.all.every(({ code }) => code !== 'MISSED'));
    });
  }

  it('make way for other mail, oldest first, but mail to its id does not', async () => {
    const { tab, errors, sender } = await start({ messages: 6 });
    await sender.send({ id: tab.id }, 'job', 'own');
    await broadcast(sender, 5);
    const other = await rig.connect({ name: 'worker', events: { other: {} } });
    await Promise.all(range(2).map((n) => sender.send('worker', 'other', n)));
    for (const _ of range(2)) await (await other.get()).ack();
    assert.deepEqual(await caughtUp(tab), ['own', 2, 3, 4]);
    await missed(errors);
  });

  it('end with its registration, and it is told if it still returns', async () => {
    const { tab, errors, sender } = await start({}, { reconnectTimeoutMs: 1500 });
    await broadcast(sender, 1);
    await rig.settled();
    assert.deepEqual(await caughtUp(tab), []);
    await missed(errors);
  });
});
