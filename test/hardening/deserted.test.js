import assert from 'node:assert/strict';
import { useMailRig } from '../delivery/support.js';

describe('the address of a service that has left', () => {
  const rig = useMailRig();

  it('is forgotten within a minute unless mail waits there, and works again afterwards', async () => {
    await rig.server();
    const sender = await rig.receiver('stays', 'job');
    for (const name of ['gone', 'awaited']) {
      const service = await rig.receiver(name, 'job');
      await sender.send(name, 'job', 1, { until: 'processed' });
      await service.close();
    }
    await sender.request('stays', 'job', 1);
    await sender.send('awaited', 'job', 2, { delivery: 'persistent' });
    const { addresses } = rig.main.core;
    addresses.sweepUnmatched(Date.now() + 60_000);
    assert.deepEqual(
      [...addresses.all()].flatMap(({ profile }) => profile.name ?? []),
      ['awaited', 'stays'],
    );
    const [gone, awaited] = [await rig.receiver('gone', 'job'), await rig.receiver('awaited', 'job')];
    await sender.send('gone', 'job', 3);
    assert.deepEqual([(await gone.got.next()).body, (await awaited.got.next()).body], [3, 2]);
  });
});
