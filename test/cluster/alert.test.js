import assert from 'node:assert/strict';
import { upTo } from '../support/reflexes.js';
import { on, useCluster } from './support.js';

describe('the alert reflex in a cluster', () => {
  const rig = useCluster();

  it('pages once, and does not page again when another server takes over', async () => {
    const options = { to: 'pager', backlog: { service: 'desk*', above: 2, everyMs: 10 } };
    const servers = await rig.pair({ reflexes: [{ use: 'alert', options }] });
    const [leader, other] = servers[0].partitions.includes(0) ? servers : servers.toReversed();
    const pager = await rig.receiver('pager', 'alert', {}, on(other));

    async function backlogAt(name) {
      const desk = await rig.connect(on(other, { name, events: { job: {} } }));
      await Promise.all(upTo(3).map(() => desk.send(name, 'job', {})));
      await pager.got.find(({ body }) => body.service === name);
    }
    await backlogAt('desk1');
    await backlogAt('desk2');
    await backlogAt('desk3');
    await leader.close();
    await backlogAt('desk4');
    await backlogAt('desk5');
    assert.deepEqual(
      pager.got.all.map(({ body }) => body.service),
      ['desk1', 'desk2', 'desk3', 'desk4', 'desk5'],
    );
  });
});
