import assert from 'node:assert/strict';
import { upTo, useReflexRig } from '../support/reflexes.js';
import { refused } from '../support/rig.js';

describe('observers', () => {
  const rig = useReflexRig();

  it('are told of joins, acceptances, refusals, settlements and departures', async () => {
    await rig.serve({
      watch: `return {
        onJoin: ({ name, type }) => probe.note(['join', name, type]),
        onAccept: ({ body }) => probe.note(['accept', body]),
        onRefuse: ({ operation, reason, message }) => probe.note(['refuse', operation, reason.code, message?.event]),
        onSettle: (message, { is, by, reason }) => probe.note([is, by ?? reason?.code, 'body' in message]),
        onDisconnect: ({ name }, { code }) => probe.note(['gone', name, code]),
      };`,
    });
    const told = async (...expected) => assert.deepEqual(await rig.notes.take(expected.length), expected);
    const box = await rig.connect({ name: 'box', events: { put: { retry: { attempts: 1 } } } });
    await box.update({ type: 'new' });
    await told(['join', 'box', undefined], ['join', 'box', 'new']);
    const sent = await Promise.all(upTo(3).map((n) => box.send('box', 'put', n)));
    await told(['accept', 0], ['accept', 1], ['accept', 2]);
    await (await box.get()).ack();
    await (await box.get()).nack('bad');
    await box.clear(sent[2].id);
    await told(['acknowledged', box.id, false], ['failed', 'HANDLER_FAILED', false], ['cleared', undefined, false]);
    await refused(box.send('nobody', 'put'), 'NO_ADDRESSEE');
    await box.broadcast('nobody', 'put', 'unheard');
    await box.close();
    await told(['refuse', 'send', 'NO_ADDRESSEE', 'put'], ['accept', 'unheard'], ['gone', 'box', 'CLOSED']);
  });

  it('can neither refuse nor delay, and see only what their entry matches', async () => {
    const server = await rig.serve(
      {
        watch: `return { onJoin: () => new Promise(() => {}), onAccept({ to }) { probe.note(to); return { reject: 'no' }; }, onSettle() { throw new Error('broken'); } };`,
      },
      [{ use: 'watch', match: { service: 'shop' } }],
    );
    const [shop] = await Promise.all(
      ['shop', 'other'].map((name) => rig.receiver(name, 'pay', { handler: () => 'paid' })),
    );
    for (const to of ['other', 'shop']) assert.equal(await shop.request(to, 'pay'), 'paid');
    await server.logs.find(({ hook }) => hook === 'onSettle');
    assert.deepEqual([rig.notes.all, server.reflexes()[0].failures], [['shop'], 1]);
  });
});
