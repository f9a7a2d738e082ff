import assert from 'node:assert/strict';
import { getEventListeners } from 'node:events';
import { connect } from 'reflexmq';
import { enter } from '../rooms/support.js';
import { temporaryFolder } from '../support/processes.js';
import { bodies, eventually, gate, nextState, range, refused, useRig } from '../support/rig.js';

describe('a signal', () => {
  const rig = useRig();

  it('fails a connect() that has not begun, and one that is under way', async () => {
    const { url } = await rig.server();
    await refused(connect({ servers: url, signal: AbortSignal.abort() }), 'ABORTED');
    await refused(connect({ servers: url, signal: {} }), 'INVALID_ARGUMENT', /AbortSignal/);
    const proxy = await rig.proxy();
    proxy.blackhole();
    const controller = new AbortController();
    const connecting = connect({ servers: proxy.url, signal: controller.signal });
    await eventually(() => proxy.accepted > 0);
    controller.abort();
    await refused(connecting, 'ABORTED');
  });

  it('closes its service, which finishes what runs and gives back what has not started', async () => {
    const [controller, release] = [new AbortController(), gate()];
    const handler = (body) => (body === 'slow' ? release : undefined);
    const first = await rig.receiver('page', 'note', { handler }, { key: 'ada', signal: controller.signal });
    const sender = await rig.connect();
    // Quick ones first, so that it prefetches.
    await Promise.all(range(500).map((body) => sender.send('page', 'note', body, { until: 'processed' })));
    await Promise.all(['slow', 'a', 'b'].map((body) => sender.send('page', 'note', body)));
    await first.got.find(({ body }) => body === 'slow');
    const closed = nextState(first, 'closed');
    const sent = first.send('page', 'note', 'c');
    controller.abort();
    release.resolve();
    await Promise.all([closed, sent]);
    assert.equal(first.got.all.at(-1).body, 'slow');
    const rest = await (await rig.receiver('page', 'note', {}, { key: 'ada' })).got.take(3);
    assert.deepEqual(
      [bodies(rest), rest.map(({ attempt }) => attempt)],
      [
        ['a', 'b', 'c'],
        [1, 1, 1],
      ],
    );
  });

  it('silences its rooms at once, though a handler is still running', async () => {
    const [controller, release] = [new AbortController(), gate()];
    const page = await rig.receiver('page', 'note', { handler: () => release }, { signal: controller.signal });
    const lobby = await enter(page, 'lobby');
    await page.send('page', 'note');
    await page.got.next();
    controller.abort();
    // Its own publication reaches it before the answer to a later call does.
    await page.publish('lobby', 'say', 'too late');
    assert.equal((await page.history('lobby')).length, 1);
    await refused(page.join('lobby'), 'ABORTED');
    release.resolve();
    await page.close();
    assert.deepEqual([lobby.got.all, lobby.removals.all], [[], []]);
  });

  it('frees a durable outbox at once, with its sends', async () => {
    const sink = await rig.receiver('sink', 'put');
    const [proxy, controller] = [await rig.proxy(), new AbortController()];
    const options = { servers: proxy.url, key: 'till', outbox: { directory: temporaryFolder() } };
    const first = await rig.connect({ ...options, signal: controller.signal });
    proxy.refuse();
    proxy.cut();
    await nextState(first, 'connecting');
    const sent = refused(first.send('sink', 'put', 1), 'CLOSED');
    controller.abort();
    await Promise.all([sent, first.close()]);
    proxy.heal();
    await rig.connect(options);
    assert.equal((await sink.got.next()).body, 1);
  });

  it('has one listener for any number of calls, which all fail, and none afterwards', async () => {
    const controller = new AbortController();
    const { signal } = controller;
    const listeners = () => getEventListeners(signal, 'abort').length;
    const service = await rig.connect({ name: 'slow', events: { work: {} } });
    const { id } = await service.submit('slow', 'work', 0, { signal });
    await (await rig.connect({ signal })).close();
    assert.equal(listeners(), 0);
    const calls = range(20).flatMap(() => [
      service.request('slow', 'work', 1, { signal }),
      service.result(id, { signal }),
      service.join('lobby', { signal }),
    ]);
    assert.equal(listeners(), 1);
    controller.abort();
    await Promise.all(calls.map((call) => refused(call, 'ABORTED')));
  });
});

describe('two clients of one program with one key', () => {
  const rig = useRig();

  it('leave it to the later, even if that says hello first', async () => {
    await rig.server();
    for (const round of range(20)) {
      const token = gate();
      const earlier = rig.connect({ key: `key-${round}`, token: () => token });
      const later = await rig.connect({ key: `key-${round}` });
      token.resolve('token');
      await refused(earlier, 'REPLACED');
      assert.equal(later.state.is, 'open');
    }
  });
});
