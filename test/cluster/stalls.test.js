import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { writeFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { takeAll } from '../delivery/support.js';
import { bodies, nextState } from '../support/rig.js';
import { nameIn, on, PARTITIONS, useCluster } from './support.js';

describe('a server of a cluster that stalls', () => {
  const rig = useCluster();

  /** A member in a process of its own, so that it alone stalls. */
  function memberApart(name, { role, reflexes = {}, leaseMs } = {}) {
    rig.save('config/server.json', JSON.stringify({ cluster: { partitions: PARTITIONS, leaseMs } }));
    return rig.serveApart(reflexes, undefined, { name, role, args: ['--store', rig.store] });
  }

  describe("over an older process's hello, and so takes it for the younger", () => {
    async function assertYoungerWins({ stalled, olderAt, youngerAt, ...options }) {
      const name = nameIn([PARTITIONS - 1]);
      const service = { name, key: name, events: { job: {} }, ...options };
      const held = await rig.proxy(youngerAt);
      held.refuse();
      stalled.child.kill('SIGSTOP');
      const older = rig.connect(on(olderAt, service));
      await sleep(200);
      const younger = rig.connect(on(held, service));
      await sleep(400);
      stalled.child.kill('SIGCONT');
      const closed = nextState(await older, 'closed');
      held.heal();
      assert.equal((await closed).reason.code, 'REPLACED');
      await (await younger).send(name, 'job', 1);
      assert.deepEqual(bodies(await takeAll(await younger)), [1]);
    }

    it('does not overrule the partition that decides whose a key is', async () => {
      const a = await rig.member('a');
      const [b, spare] = await Promise.all([memberApart('b'), rig.member('spare', { role: 2 })]);
      await rig.settled(spare, ['a', 'b']);
      await rig.settled(a, ['a', 'b']);
      await assertYoungerWins({ stalled: b, olderAt: spare, youngerAt: b });
    });

    it('does not keep the key for it once their edge has replaced it', async () => {
      const owner = await memberApart('owner', { role: 0 });
      const edge = await rig.member('edge');
      await assertYoungerWins({ stalled: owner, olderAt: edge, youngerAt: edge, disconnect: 'failure' });
    });
  });

  it('in a reflex, past its lease, does not deliver the message that it was handling', async () => {
    const pipe = rig.scratch.path('pipe');
    execFileSync('mkfifo', [pipe]);
    const block = `const { readFileSync } = await import('node:fs');
      return { onDeliver({ body }) { if (body === 1) readFileSync(${JSON.stringify(pipe)}); } };`;
    const owner = await memberApart('owner', { role: 0, reflexes: { block }, leaseMs: 1000 });
    const spare = await rig.member('spare');
    const stranded = await rig.receiver('worker', 'job', {}, on(owner));
    const lost = nextState(stranded, 'connecting');
    const sender = await rig.connect(on(spare));
    const sent = sender.send('worker', 'job', 1, { until: 'processed' });
    await rig.settled(spare, ['spare']);
    const worker = await rig.receiver('worker', 'job', {}, on(spare));
    await sent;
    await writeFile(pipe, '');
    await lost;
    await rig.settled(spare, ['owner']);
    await sender.send('worker', 'job', 2, { until: 'processed' });
    assert.deepEqual(bodies([...worker.got.all, ...stranded.got.all]), [1, 2]);
  });
});
