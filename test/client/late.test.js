import assert from 'node:assert/strict';
import { startNode } from '../support/processes.js';
import { refused, useRig } from '../support/rig.js';

describe('a request that times out on its way', () => {
  const rig = useRig();

  /** Sends one request while `child` is paused and one after, and resolves to the count that the second is given. */
  async function askAroundPause(caller, child) {
    assert.equal(await caller.request('counter', 'count', {}), 1);
    child.kill('SIGSTOP');
    await refused(caller.request('counter', 'count', {}, { timeoutMs: 200 }), 'TIMEOUT');
    // Past the first one's limit by more than the link's own delay, which neither end can see.
    await refused(caller.request('counter', 'count', {}, { timeoutMs: 50, delayMs: 60_000 }), 'TIMEOUT');
    child.kill('SIGCONT');
    return caller.request('counter', 'count', {});
  }

  it('is not started by a server that was paused', async () => {
    const server = await rig.process();
    let count = 0;
    await rig.receiver('counter', 'count', { handler: () => ++count });
    assert.equal(await askAroundPause(await rig.connect(), server.child), 2);
  });

  it('is not started by a receiver that was paused', async () => {
    const { url } = await rig.server();
    const program = `import { connect } from 'reflexmq';
      let count = 0;
      await connect({ servers: '${url}', name: 'counter', events: { count: { handler: () => ++count } } });
      console.log('ready');`;
    const receiver = startNode('--input-type=module', ['--eval', program]);
    rig.later(() => receiver.kill());
    await receiver.logged(({ msg }) => msg === 'ready');
    assert.equal(await askAroundPause(await rig.connect(), receiver.child), 2);
  });
});
