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

  it('does not load a hash without a header', () =>
    refused(rig.start({ strategy: 'hash' }), 'INVALID_CONFIG', /"header"/));
});
