import assert from 'node:assert/strict';
import { refused } from '../support/rig.js';
import { useCluster } from './support.js';

describe('mail in a cluster that a reflex keeps from get()', () => {
  const rig = useCluster();

  it('ends in every partition, so that its sender is told', async () => {
    await rig.member('a', rig.running({ hide: `return { onDeliver: () => ({ reject: 'no' }) };` }));
    const box = await rig.connect({ name: 'box', key: 'box', events: { job: {} } });
    const options = { until: 'processed', delivery: 'guaranteed' };
    const sent = ['box', { id: box.id }, {}].map((to) => refused(box.send(to, 'job', 1, options), 'REJECTED'));
    await box.send('nobody', 'job', 1, { delivery: 'persistent' });
    assert.equal(await box.get({}, { timeoutMs: 500 }), undefined);
    await Promise.all(sent);
  });
});
