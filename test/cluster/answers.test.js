import assert from 'node:assert/strict';
import { held } from '../broker/support.js';
import { startProxy } from '../support/proxy.js';
import { eventually, nextState, refused } from '../support/rig.js';
import { nameIn, on, useCluster } from './support.js';

describe('a cluster whose link between two servers breaks', () => {
  const rig = useCluster();
  const name = nameIn([1]);

  /** `owner` has all the mail, and `edge` reaches it through `link`. */
  async function start() {
    const link = await startProxy();
    rig.later(() => link.close());
    const owner = await rig.member('owner', { cluster: { url: link.url } });
    link.retarget(owner.url);
    const edge = await rig.member('edge', { role: 2 });
    return { link, owner, edge, operator: await rig.connect(on(owner)) };
  }

  for (const whose of ['its own', "another connection's"]) {
    it(`does not say false to a clear() of ${whose} message whose answer was lost`, async () => {
      const { link, edge, operator } = await start();
      const shop = await rig.connect(on(edge));
      const { id } = await (whose === 'its own' ? shop : operator).send(name, 'job', 1, { delivery: 'persistent' });
      await shop.services();
      link.halfOpen('toClient');
      const cleared = refused(shop.clear(id), 'DISCONNECTED', /may have taken effect/);
      await eventually(async () => (await operator.processing(name, 'job')).waiting === 0);
      link.heal();
      assert.equal((await cleared).outcome, 'unknown');
      assert.equal(await shop.clear(id), false);
    });
  }

  it('does not say that a handler has failed whose reply was lost between them', async () => {
    const { link, edge, operator } = await start();
    const handler = held('done');
    const worker = await rig.receiver(name, 'job', { handler }, on(edge));
    const answer = operator.request(name, 'job', 1).catch(({ code }) => code);
    await worker.got.next();
    link.halfOpen('toServer');
    handler.open();
    await worker.admin('servers', {});
    await worker.admin('servers', {});
    link.heal();
    assert.match(await answer, /^(done|DISCONNECTED)$/);
    assert.equal(worker.got.all.length, 1);
  });

  it('leaves a running job with its worker', async () => {
    const { link, owner, edge, operator } = await start();
    const handler = held('done');
    const first = await rig.receiver(name, 'job', { handler }, on(edge));
    const { id } = await operator.submit(name, 'job', 1);
    const { signal } = await first.got.next();
    const second = await rig.receiver(name, 'job', {}, on(owner, { priority: 1 }));
    const back = nextState(first, 'open');
    link.cut();
    await back;
    handler.open();
    assert.equal(await operator.result(id), 'done');
    assert.deepEqual([second.got.all, signal.aborted], [[], false]);
  });
});
