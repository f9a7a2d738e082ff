import assert from 'node:assert/strict';
import { eventually, range } from '../support/rig.js';
import { nameIn, on, useCluster } from './support.js';

const MiB = 1024 * 1024;

describe('the memory of a server in a cluster', () => {
  const rig = useCluster();

  /** Resolves to how many were accepted before one was refused. */
  async function fill(sender, name) {
    const send = (n) => sender.send(name, 'job', n, { orderKey: `${n}`, delivery: 'persistent' });
    for (let count = 0; count < 20_000;) {
      const results = await Promise.allSettled(range(200, count).map(send));
      count += results.filter(({ status }) => status === 'fulfilled').length;
      const error = results.find(({ reason }) => reason)?.reason;
      if (error) return (assert.match(error.message, /residentBytes/), count);
    }
    assert.fail('nothing was refused');
  }

  it('is shared by its partitions, and leaves room to take over the others', async () => {
    const [a, b] = await rig.pair({ limits: { residentBytes: 4 * MiB } });
    const sender = await rig.connect(on(a));
    const counts = [];
    for (const partition of [...a.partitions, ...b.partitions]) counts.push(await fill(sender, nameIn([partition])));
    assert.ok(counts[1] < counts[0] / 4, `its second partition took ${counts[1]} beside ${counts[0]}`);
    const total = counts.reduce((sum, count) => sum + count);
    // Each takes about 1,000 bytes, and such mail has two thirds of the budget.
    assert.ok(total > 1500 && total < 2800, `${total} were accepted`);
    await b.close();
    await rig.settled(a, ['a']);
    await eventually(async () => (await sender.admin('server', {})).waiting === total);
    await sender.send('other', 'job', 1, { delivery: 'persistent' });
  });
});
