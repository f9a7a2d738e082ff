import assert from 'node:assert/strict';
import { restorePoint } from '../store/postgres-rig.js';
import { bodies } from '../support/rig.js';
import { nameIn, on, useCluster } from './support.js';

describe('a cluster whose database goes back in time', () => {
  const rig = useCluster();
  const lapseOf = ({ logs }) => logs.find(({ msg }) => msg.includes('lost its lease'));

  for (const edge of ['its owner', 'another server']) {
    it(`keeps and delivers what a sender at ${edge} sends afterwards`, async () => {
      const [a, b] = await rig.pair({ cluster: { leaseMs: 8000 } });
      const name = nameIn(a.partitions);
      const sender = await rig.connect(on(edge === 'its owner' ? a : b));
      const send = (body) => sender.send(name, 'n', body, { delivery: 'persistent' });
      await send('before');
      const goBack = await restorePoint(rig.store);
      await Promise.all([send('lost 1'), send('lost 2')]);
      await goBack();

      await send('after 1');
      await send('after 2');
      assert.match((await lapseOf(a)).reason, /gone back in time/);
      await a.close();
      const { got } = await rig.receiver(name, 'n', {}, on(b));
      assert.deepEqual(bodies(await got.take(3)), ['before', 'after 1', 'after 2']);
    });
  }

  it('has an idle owner take up the mail that the database has again', async () => {
    const server = await rig.member('a');
    const sender = await rig.connect();
    await sender.send('worker', 'n', 'once more', { delivery: 'persistent' });
    const worker = await rig.connect({ name: 'worker', events: { n: {} } });
    const goBack = await restorePoint(rig.store);
    await (await worker.get()).ack();
    await worker.close();
    // Its confirmation says that all before it is on disk.
    await sender.send('worker', 'n', 'lost', { delivery: 'persistent' });
    await goBack();

    await lapseOf(server);
    const { got } = await rig.receiver('worker', 'n');
    assert.equal((await got.next()).body, 'once more');
  });
});
