import assert from 'node:assert/strict';
import { useReflexRig } from '../support/reflexes.js';
import { refused } from '../support/rig.js';

describe('a broadcast that waits with until', () => {
  const rig = useReflexRig();
  const screen = (type) => rig.connect({ name: 'screen', type, events: { show: {} } });

  for (const until of ['processed', 'delivered']) {
    it(`is not ${until} when its receiver leaves without its copy`, async () => {
      const [receiver, sender] = [await screen(), await rig.connect()];
      const sent = refused(sender.broadcast('screen', 'show', 1, { until }), 'CLEARED', /went away/);
      await sender.saved();
      await receiver.close();
      assert.equal((await sent).outcome, 'unknown');
    });

    it(`is not ${until} when every mailbox is full`, async () => {
      await rig.server({ limits: { queueMessages: 1 } });
      const receiver = await screen();
      await receiver.broadcast('screen', 'show', 1);
      await refused(receiver.broadcast('screen', 'show', 2, { until }), 'CAPACITY_EXCEEDED', /queueMessages/);
      assert.deepEqual(await receiver.deadLetters(), []);
    });

    it(`is ${until} if onDeliver skips some receivers, and not if it skips all`, async () => {
      await rig.serve({
        filter: `return { onDeliver: ({ body }, { type }) => (body === type ? undefined : { reject: 'not yours' }) };`,
      });
      const [a] = await Promise.all(['a', 'b'].map((type) => rig.receiver('screen', 'show', {}, { type })));
      for (const type of ['a', 'b']) await a.broadcast('screen', 'show', type, { until });
      await refused(a.broadcast('screen', 'show', 'c', { until }), 'REJECTED', /not yours/);
    });
  }
});
