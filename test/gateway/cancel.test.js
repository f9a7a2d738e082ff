import assert from 'node:assert/strict';
import { untilAborted } from '../broker/support.js';
import { useRig } from '../support/rig.js';
import { call, echoRoute, get } from './support.js';

describe('DELETE /results/ID', () => {
  const rig = useRig();

  it('cancels a job, and no other message', async () => {
    const server = await rig.server({ routes: [echoRoute] });
    const handler = untilAborted();
    const worker = await rig.receiver('desk', 'job', { handler });
    const { id, url } = (await call(server, '/echo', { body: 1, headers: { prefer: 'respond-async' } })).body;
    await worker.got.next();
    const cancel = (path) => call(server, path, { method: 'DELETE' });

    assert.deepEqual((await cancel(url)).body, { id, cancelled: true });
    await handler.aborted;
    assert.equal((await get(server, url)).body.error.code, 'CLEARED');
    assert.deepEqual((await cancel(url)).body, { id, cancelled: false });
    const sent = await worker.send('absent', 'job', 1, { delivery: 'persistent' });
    assert.equal((await cancel(`/results/${sent.id}`)).status, 404);
    assert.equal((await cancel(`${url}/status`)).status, 405);
    assert.equal(await worker.clear(sent.id), true);
  });
});
