import assert from 'node:assert/strict';
import { useRig } from '../support/rig.js';
import { enter, shows } from './support.js';

describe('presence in a room', () => {
  const rig = useRig();

  it('shows who is there, once for each client, until they leave or vanish', async () => {
    const ada = await rig.connect({ user: 'ada' });
    const proxy = await rig.proxy();
    const [bob, cy] = [await rig.connect({ user: 'bob' }), await rig.connect({ user: 'cy', servers: proxy.url })];
    const room = await enter(ada, 'lobby', { info: 'teal' });
    await shows(room, 'ada:teal');
    const [first, second] = [await enter(bob, 'lobby', { info: 'red' }), await enter(bob, 'lobby', { info: 'red' })];
    await enter(cy, 'lobby');
    await enter(cy, 'elsewhere', { info: 'secret' });
    for (const one of [room, first, second]) await shows(one, 'ada:teal bob:red cy:undefined');
    assert.deepEqual(
      (await cy.members('lobby')).find(({ user }) => user === 'ada'),
      { id: ada.id, user: 'ada', info: 'teal' },
    );
    await first.leave();
    await proxy.close();
    await shows(room, 'ada:teal bob:red');
    await second.leave();
    await shows(room, 'ada:teal');
  });

  it('is there again after a restart', async () => {
    const { data, port } = await rig.server();
    const room = await enter(await rig.connect({ user: 'ada' }), 'lobby', { info: 1 });
    const bob = await rig.connect({ user: 'bob' });
    await enter(bob, 'lobby', { info: 2 });
    await enter(await rig.connect({ user: 'cy' }), 'lobby', { info: 3 });
    await shows(room, 'ada:1 bob:2 cy:3');
    await rig.main.close();
    await bob.close({ timeoutMs: 0 });
    await rig.server({ data, port });
    await shows(room, 'ada:1 cy:3');
  });
});
