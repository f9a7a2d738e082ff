import assert from 'node:assert/strict';
import { readdirSync, statSync, watch } from 'node:fs';
import { join } from 'node:path';
import { backupLmdb, openLmdb } from '../../dist/server/store/lmdb.js';
import { cli, startNode, temporaryFolder } from '../support/processes.js';
import { bodies, range, useRig } from '../support/rig.js';

const MiB = 2 ** 20;

describe('a store that has emptied', () => {
  const rig = useRig();
  const limits = { residentMessages: 64 };
  const sizeOf = (folder) => statSync(join(folder, 'journal.mdb')).size;
  const compact = (folder) => startNode(cli, ['compact', '--config', temporaryFolder(), '--data', folder]);
  let data;

  beforeEach(async () => {
    ({ data } = await rig.server({ limits }));
    const sender = await rig.connect();
    const send = (to, body) => sender.send(to, 'job', body, { delivery: 'persistent' });
    const large = await Promise.all(range(16).map(() => send('other', new Uint8Array(MiB / 2))));
    await Promise.all(range(1000).map((n) => send('worker', n)));
    for (const { id } of large) await sender.clear(id);
    await sender.close();
  });

  async function assertWhole(folder) {
    const { url } = await rig.server({ data: folder, limits });
    const worker = await rig.receiver('worker', 'job', {}, { servers: url });
    assert.deepEqual(bodies(await worker.got.take(1000)), range(1000));
  }

  it('has a small backup', async () => {
    const copy = temporaryFolder();
    await backupLmdb(data, copy);
    assert.deepEqual(readdirSync(copy), ['journal.mdb']);
    assert.ok(sizeOf(data) > 8 * MiB && sizeOf(copy) < MiB);
    await assertWhole(copy);
  });

  it('gives its space back to `reflexmq compact`, once its server has stopped', async () => {
    const early = compact(data);
    assert.equal((await early.exited).code, 1);
    assert.match(early.logs[0].msg, /in use\. Stop its server first/);
    await rig.main.close();
    const command = compact(data);
    assert.equal((await command.exited).code, 0);
    assert.match(command.logs[0].msg, /from \d+\.\d MiB to 0\.\d MiB/);
    assert.ok(sizeOf(data) < MiB);
    assert.equal(statSync(join(data, 'journal.mdb')).mode & 0o777, 0o600);
    await assertWhole(data);
  });

  it('is whole after a compaction is killed, and after one that takes several transactions', async () => {
    await rig.main.close();
    const keys = range(40).map((n) => `extra ${n}`);
    const journal = openLmdb(data);
    const rows = keys.map((key, n) => ({ table: 'bodies', key, value: Buffer.alloc(MiB, n) }));
    await journal.commit(rows, (await journal.acquire()).epoch);
    await journal.close();

    const command = compact(data);
    const watcher = watch(data, (_, name) => void (name === 'journal.mdb.new' && command.kill()));
    rig.later(() => watcher.close());
    await command.exited;
    watcher.close();
    assert.equal((await compact(data).exited).code, 0);
    assert.ok(!readdirSync(data).some((name) => name.includes('.new')));
    await journal.acquire();
    assert.ok((await journal.readBodies(keys)).every((value, n) => value.equals(rows[n].value)));
    await journal.close();
    await assertWhole(data);
  });
});
