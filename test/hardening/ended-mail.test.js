import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { ask } from '../support/processes.js';
import { upTo } from '../support/reflexes.js';
import { useRig } from '../support/rig.js';

describe('stored mail that has waited', () => {
  const rig = useRig();

  it('leaves the memory of the server once it has ended', async () => {
    const nodeArgs = ['--expose-gc', '--import', new URL('../soak/probe.js', import.meta.url).href];
    const server = await rig.process({ ipc: true, nodeArgs });
    const held = () => ask(server, 'sample').then(({ heapUsed, external }) => heapUsed + external);
    const box = await rig.connect({ name: 'box', events: { job: {} } });
    const before = await held();
    const headers = { padding: 'x'.repeat(8000) };
    const sent = await Promise.all(upTo(1000).map((n) => box.send('box', 'job', n, { headers })));
    await Promise.all(sent.map(({ id }) => box.clear(id)));
    const deadline = performance.now() + 60_000;
    for (let growth; (growth = (await held()) - before) > 4e6; await sleep(250))
      assert.ok(performance.now() < deadline, `of 8 MB of headers, it still holds ${growth} bytes`);
  });
});
