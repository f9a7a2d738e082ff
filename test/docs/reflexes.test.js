import assert from 'node:assert/strict';
import { enter } from '../rooms/support.js';
import { useReflexRig } from '../support/reflexes.js';
import { refused } from '../support/rig.js';
import { blocksIn } from './manual.js';

describe('the guide to reflexes', () => {
  const rig = useReflexRig();

  it('bans a user from the rooms, for an administrator only', async () => {
    rig.save('reflexes/bans.ts', blocksIn('ts').find(({ code }) => code.startsWith('// reflexes/bans.ts')).code);
    const users = `return {
      onConnect: ({ token }) => ({ user: token }),
      authorize: (_, { user }) => (user === 'ops' ? { allow: true } : undefined),
    };`;
    await rig.serve({ users }, ['users', 'bans']);
    const [ops, ada, mallory] = await Promise.all(['ops', 'ada', 'mallory'].map((token) => rig.connect({ token })));
    const [stays, goes] = await Promise.all([ada, mallory].map((member) => enter(member, 'chat/lobby')));

    assert.equal(await mallory.request('bans', 'add', 'ada'), false);
    assert.equal(await ops.request('bans', 'add', 'mallory'), true);
    assert.equal((await goes.removals.next()).code, 'FORBIDDEN');
    assert.equal((await stays.got.next()).body, 'mallory has been banned');
    await refused(mallory.publish('chat/lobby', 'say', 'hello'), 'FORBIDDEN');
    assert.deepEqual([goes.got.all, stays.removals.all, mallory.state.is], [[], [], 'open']);
  });
});
