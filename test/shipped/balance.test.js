import assert from 'node:assert/strict';
import { gate, refused } from '../support/rig.js';
import { times, usePolicyRig } from './policy-rig.js';

describe('balance', () => {
  const rig = usePolicyRig('balance');
  const hire = (label, options, handler = () => label) => rig.receiver('worker', 'job', { handler }, options);
  const ask = (sender, count) => Promise.all(times(count, () => sender.request('worker', 'job', {})));

  /** Asserts how many jobs each worker takes, give or take `slack` for the turns that were under way. */
  async function assertShares(sender, shares, slack = 0) {
    const labels = await ask(
      sender,
      Object.values(shares).reduce((a, b) => a + b),
    );
    for (const [label, share] of Object.entries(shares))
      assert.ok(Math.abs(labels.filter((one) => one === label).length - share) <= slack, labels.join(''));
  }

  it('gives each worker its turn, as they come and go', async () => {
    await rig.start({});
    const [a, sender] = [await hire('a', { priority: 9 }), await rig.connect()];
    await hire('b');
    await assertShares(sender, { a: 10, b: 10 });
    await hire('c');
    await assertShares(sender, { a: 10, b: 10, c: 10 });
    await a.close();
    await assertShares(sender, { b: 10, c: 10 }, 1);
  });

  it('takes those in turn that have room for a session, among many that have none', async () => {
    await rig.start({});
    const sender = await rig.connect();
    for (let n = 0; n < 40; n++) await hire(n, { maxSessions: n % 10 ? 1 : 100 });
    const labels = [];
    for (let n = 0; n < 80; n++) labels.push(await sender.request('worker', 'job', {}, { sticky: `session-${n}` }));
    const shares = times(40, (n) => labels.filter((one) => one === n).length);
    assert.deepEqual(
      shares,
      times(40, (n) => (n % 10 ? 1 : 11)),
    );
  });

  it('shares two kinds of mail among the few of many schemas that take each', async () => {
    await rig.start({});
    const sender = await rig.connect();
    for (let n = 0; n < 60; n++) await rig.receiver('worker', 'job', { schema: { const: n >> 1 }, handler: () => n });
    const labels = [];
    for (let n = 0; n < 200; n++) labels.push(await sender.request('worker', 'job', n % 2 ? 15 : 0));
    const shares = [0, 1, 30, 31].map((n) => labels.filter((one) => one === n).length);
    assert.ok(Math.min(...shares) >= 20, `they took ${shares.join()}`);
  });

  it('keeps the turns fair while the workers change for each message', async () => {
    await rig.start({ strategy: 'weighted' });
    const [a, sender] = [await hire('a', { properties: { weight: 3 } }), await hire('b'), await hire('c')];
    const labels = [];
    for (let n = 0; n < 20; n++) {
      await a.update({ type: `round-${n}` });
      labels.push(...(await ask(sender, 1)));
    }
    assert.equal(labels.sort((x, y) => x.localeCompare(y)).join(''), 'aaaaaaaaaaaabbbbcccc');
  });

  it('takes the same workers in turn however they are addressed, also while they change', async () => {
    await rig.start({});
    const [a] = [await hire('a'), await hire('b')];
    let labels = '';
    for (let n = 0; n < 4; n++) {
      await a.update({ type: `round-${n}` });
      for (const to of ['worker', 'work*', 'worker']) labels += await a.request(to, 'job', {});
    }
    assert.deepEqual([labels.split('a').length - 1, labels.length], [6, 12]);
  });

  it('shares several copies evenly, and keeps the turn of a worker that may not have a message', async () => {
    await rig.start({});
    const workers = [await hire('a'), await hire('b'), await hire('c'), await hire('d')];
    const send = (body, options) => workers[0].send('worker', 'job', body, { until: 'processed', ...options });
    const countsOf = (body) => workers.map(({ got }) => got.all.filter((one) => one.body === body).length);
    for (let n = 0; n < 8; n++) await send('three', { copies: 3 });
    for (let n = 0; n < 30; n++) await send('others', { excludeSelf: true });
    for (let n = 0; n < 4; n++) await send('any');
    assert.deepEqual(['three', 'others', 'any'].map(countsOf), [
      [6, 6, 6, 6],
      [0, 10, 10, 10],
      [1, 1, 1, 1],
    ]);
  });

  it('gives the mail that waits for a chosen worker to another when it goes', async () => {
    await rig.start({});
    const [stuck, other] = [await hire('a', {}, () => gate()), await hire('b')];
    await Promise.all(times(10, (n) => other.send('worker', 'job', n)));
    await Promise.all([stuck.got.next(), other.got.take(5)]);
    await stuck.close({ timeoutMs: 0 });
    await other.got.take(5);
    assert.equal(new Set(other.got.all.map(({ body }) => body)).size, 10);
  });

  it('shares by weight, and follows a change of weight', async () => {
    await rig.start({ strategy: 'weighted', weightProperty: 'cores' });
    const [a, sender] = [await hire('a', { properties: { cores: 3 } }), await hire('b')];
    await hire('c', { properties: { cores: 0 } });
    await assertShares(sender, { a: 30, b: 10, c: 0 });
    await a.update({ properties: { cores: 1000 } });
    await assertShares(sender, { a: 100, b: 0, c: 0 });
    await a.update({ properties: { cores: 1 } });
    await assertShares(sender, { a: 10, b: 10, c: 0 }, 1);
    await a.close();
    await assertShares(sender, { b: 10, c: 0 });
  });

  it("keeps each value of the manual's header with one worker, and moves only those of one that comes or goes", async () => {
    await rig.startExample('policies.md');
    const [a, , , sender] = await Promise.all([...['a', 'b', 'c'].map((key) => hire(key, { key })), rig.connect()]);
    const homes = () =>
      Promise.all(times(90, (customer) => sender.request('worker', 'job', {}, { headers: { customer } })));
    const before = await homes();
    assert.equal(new Set(before).size, 3);
    assert.deepEqual(await homes(), before);
    await a.close();
    for (const [n, home] of (await homes()).entries()) assert.ok(before[n] === 'a' ? home !== 'a' : home === before[n]);
    await hire('a', { key: 'a' });
    assert.deepEqual(await homes(), before);
    assert.equal((await ask(sender, 3)).length, 3);
  });

  it("spreads a header's values evenly over many workers, and gives further copies to the next in line", async () => {
    await rig.start({ strategy: 'hash', header: 'customer' });
    const workers = [];
    const hireNext = (offset) => hire(workers.length + offset, { key: `worker-${workers.length + offset}` });
    while (workers.length < 260) workers.push(...(await Promise.all(times(20, hireNext))));
    const sender = await rig.connect();
    const homes = () =>
      Promise.all(times(13_000, (customer) => sender.request('worker', 'job', {}, { headers: { customer } })));
    const before = await homes();
    const shares = workers.map(({ got }) => got.all.length);
    assert.ok(Math.min(...shares) > 12 && Math.max(...shares) < 100, shares.join());
    await sender.send('worker', 'job', 'twice', { copies: 2, headers: { customer: 0 }, until: 'processed' });
    await workers[before[0]].close();
    const after = await homes();
    assert.ok(after.every((home, n) => home === before[n] || before[n] === before[0]));
    assert.ok([before[0], after[0]].every((home) => workers[home].got.all.some(({ body }) => body === 'twice')));
  });

  it("prefers a free worker on the sender's machine, and otherwise takes another", async () => {
    await rig.start({ strategy: 'same-machine' });
    const sender = await rig.connect({ machine: 'here' });
    await hire('far', { machine: 'there', priority: 9 });
    assert.deepEqual(await ask(sender, 1), ['far']);
    const near = await hire('near', { machine: 'here' }, (body) => (body === 'hold' ? gate() : 'near'));
    for (let n = 0; n < 5; n++) assert.deepEqual(await ask(sender, 1), ['near']);
    await sender.send('worker', 'job', 'hold', { until: 'delivered' });
    assert.deepEqual(await ask(sender, 1), ['far']);
    await near.close({ timeoutMs: 0 });
    assert.deepEqual(await ask(sender, 2), ['far', 'far']);
  });

  it("lets the idle workers on the sender's machine take turns", async () => {
    await rig.start({ strategy: 'same-machine' });
    const sender = await rig.connect({ machine: 'here' });
    for (const label of 'abc') await hire(label, { machine: 'here' });
    await hire('far', { machine: 'there' });
    let labels = '';
    for (let n = 0; n < 6; n++) labels += await ask(sender, 1);
    assert.equal(labels, 'abcabc');
  });

  it("begins a session on the sender's machine while there is a place for one", async () => {
    await rig.start({ strategy: 'same-machine' });
    const sender = await rig.connect({ machine: 'here' });
    for (const label of 'ab') await hire(label, { machine: 'here', maxSessions: 1 });
    await hire('far', { machine: 'there', priority: 9 });
    const askIn = (sticky) => sender.request('worker', 'job', {}, { sticky });
    assert.deepEqual([await askIn('1'), await askIn('2'), await askIn('3'), await askIn('1')], ['a', 'b', 'far', 'a']);
    assert.notDeepEqual(await ask(sender, 1), ['far']);
    await sender.endSession('2');
    assert.equal(await askIn('4'), 'b');
  });

  it("prefers the sender's machine also to services that its entry does not match", async () => {
    await rig.start({ strategy: 'same-machine' }, { match: { service: 'worker' } });
    await rig.receiver('wanderer', 'job', { handler: () => 'far' }, { machine: 'there', priority: 9 });
    const near = await hire('near', { machine: 'here' });
    assert.equal(await near.request('w*', 'job', {}), 'near');
  });

  it('does not load a hash without a header', () =>
    refused(rig.start({ strategy: 'hash' }), 'INVALID_CONFIG', /"header"/));
});
