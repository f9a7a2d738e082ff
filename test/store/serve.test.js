import assert from 'node:assert/strict';
import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { openLmdb } from '../../dist/server/store/lmdb.js';
import { cli, startNode, startProcess, temporaryFolder } from '../support/processes.js';
import { Arrivals, gate, refused, useRig } from '../support/rig.js';

const padding = 'x'.repeat(50_000);
const persistent = { delivery: 'persistent' };

describe('the store of a running server', () => {
  const rig = useRig();

  /** No file of this server can grow past `bytes`. */
  async function serveWithin(bytes, data) {
    const command = [process.execPath, cli, 'serve', '--config', temporaryFolder(), '--data', data, '--port', '0'];
    const server = startProcess('sh', ['-c', `ulimit -f ${Math.ceil(bytes / 512)}; exec "$@"`, 'sh', ...command]);
    rig.later(() => server.kill());
    return { ...server, url: (await server.logged(({ msg }) => msg === 'listening')).url };
  }

  /** Sends numbered mail until it is refused, and resolves to how much was accepted. */
  async function fill(sender, from = 0) {
    for (let n = from; ; n++) {
      const send = sender.send('worker', 'job', { n, padding }, persistent);
      if (
        await send.then(
          () => true,
          () => false,
        )
      )
        continue;
      assert.equal((await refused(send, 'STORE_FAILED')).outcome, 'refused');
      return n;
    }
  }

  /** Takes all that waits on a server, and checks that it is whole and in order. Resolves to how much it was. */
  async function collect({ url }, delivery = 'guaranteed') {
    const worker = await rig.receiver('worker', 'job', {}, { servers: url });
    await worker.send('worker', 'job', 'end', { delivery, until: 'processed' });
    const mail = worker.got.all.slice(0, -1).map(({ body }) => body);
    assert.ok(mail.every((body, n) => body.n === n && body.padding === padding));
    return mail.length;
  }

  it('refuses sends on a full disk, keeps old mail whole through restarts, and resumes once there is room', async () => {
    const data = temporaryFolder();
    const first = await serveWithin(2_000_000, data);
    let count = await fill(await rig.connect({ servers: first.url }));
    assert.ok(count > 10);
    await first.kill();

    const second = await serveWithin(statSync(join(data, 'journal.mdb')).size, data);
    count = await fill(await rig.connect({ servers: second.url }), count);
    await second.kill();

    assert.equal(await collect(await rig.process({ data })), count);
  });

  it('delivers from a full disk, and takes sends again once that has made room', async () => {
    const server = await serveWithin(2_000_000, temporaryFolder());
    const sender = await rig.connect({ servers: server.url });
    const count = await fill(sender);
    assert.equal(await collect(server, 'transient'), count);
    const resend = () =>
      sender.send('worker', 'job', { padding }).catch((error) => (error.retryable ? resend() : error));
    assert.ok((await resend()).id);
  });

  it('refuses sends at limits.storeBytes, and still takes acknowledgements', async () => {
    const server = await rig.server({ limits: { storeBytes: 120_000 } });
    const sender = await rig.connect();
    const send = (n) => sender.send('worker', 'job', { n, padding }, persistent);
    await Promise.all([send(0), send(1), refused(send(2), 'CAPACITY_EXCEEDED', /storeBytes/)]);
    assert.equal(await collect(server), 2);
    await send(2);
  });

  const damages = {
    'cut short': (bytes) => bytes.subarray(0, bytes.length / 2),
    emptied: () => Buffer.alloc(0),
    overwritten: (bytes) => Buffer.from(bytes).fill(0x5a, 8192),
  };
  for (const [name, damage] of Object.entries(damages)) {
    it(`refuses to start on a file that was ${name}, and leaves it as it is`, async () => {
      const server = await rig.server();
      const sender = await rig.connect();
      for (let n = 0; n < 10; n++) await sender.send('worker', 'job', { n, padding }, persistent);
      await server.close();
      const file = join(server.data, 'journal.mdb');
      const damaged = damage(readFileSync(file));
      writeFileSync(file, damaged);
      const refusing = startNode(cli, ['serve', '--config', temporaryFolder(), '--data', server.data, '--port', '0']);
      rig.later(() => refusing.kill());
      assert.equal((await refusing.exited).code, 1);
      assert.equal(refusing.logs.length, 1);
      assert.match(refusing.logs[0].msg, /journal\.mdb.*damaged.*Nothing was deleted/);
      assert.ok(readFileSync(file).equals(damaged));
    });
  }

  it('is copied by `reflexmq backup` with all that was confirmed, while sends go on', async () => {
    const server = await rig.process();
    const sender = await rig.connect();
    let sent = 0;
    const send = () => sender.send('worker', 'job', { n: sent++, padding }, persistent);
    while (sent < 20) await send();
    const target = join(temporaryFolder(), 'copy');
    const backup = startNode(cli, ['backup', target, '--data', server.data]);
    while (backup.child.exitCode === null && sent < 500) await send();
    assert.equal((await backup.exited).code, 0);
    assert.ok((await collect(await rig.process({ data: target }))) >= 20);
    assert.equal(await collect(server), sent);
  });

  it('confirms nothing before its commit is flushed', async () => {
    const journal = openLmdb(temporaryFolder());
    const commits = new Arrivals();
    const flushed = gate();
    const commit = async (batch, epoch) => {
      await journal.commit(batch, epoch);
      if (batch.some(({ table }) => table === 'envelopes')) await (commits.push(batch), flushed);
    };
    await rig.server({ journal: { ...journal, commit } });
    rig.later(() => flushed.resolve());
    const sender = await rig.connect();
    let confirmed = false;
    const send = sender.send('worker', 'job', 1, persistent).then(() => (confirmed = true));
    await commits.next();
    await sender.services();
    await sender.services();
    assert.equal(confirmed, false);
    flushed.resolve();
    await send;
  });
});
