import assert from 'node:assert/strict';
import { Slices } from '../../dist/server/base/slices.js';
import { Partition } from '../../dist/server/core/partition.js';
import { bodies, range } from '../support/rig.js';
import { useMailRig } from './support.js';

describe('recovery', () => {
  const rig = useMailRig();

  it('lets the event loop turn, and starts no timer before its memory is whole', async () => {
    const count = 20_000;
    await rig.server({ limits: { residentMessages: count * 2 } });
    await rig.warm();
    const sender = await rig.connect();
    await Promise.all(range(count).map((n) => sender.send('worker', 'job', n, { orderKey: `${n % 7}` })));
    await sender.close();

    const seen = [];
    const recover = Reflect.get(Partition.prototype, 'recover');
    rig.later(() => (Partition.prototype.recover = recover));
    Partition.prototype.recover = async function () {
      const fired = [];
      this.deadlines(() => fired.push(this.capacity.copies)).add(0, undefined);
      const look = setInterval(() => seen.push(this.capacity.copies), 1);
      await recover.call(this).finally(() => clearInterval(look));
      assert.deepEqual(fired, []);
    };
    await rig.restart();
    assert.ok(
      seen.some((copies) => copies > 0 && copies < count),
      'no timer ran while the copies were counted',
    );
    const worker = await rig.worker(undefined, {}, { key: 'w' });
    assert.deepEqual(bodies(await worker.got.take(count)), range(count));
  });

  it('sorts a long list in slices as it would at once', async () => {
    const items = range(30_001).map((n) => ({ n, order: (n * 7919) % 1000 }));
    assert.deepEqual(
      await new Slices().sorted(items, ({ order }) => order),
      items.toSorted((a, b) => a.order - b.order),
    );
  });
});
