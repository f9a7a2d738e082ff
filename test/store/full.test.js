import assert from 'node:assert/strict';
import { ReflexError } from 'reflexmq';
import { openLmdb } from '../../dist/server/store/lmdb.js';
import { PostgresJournal } from '../../dist/server/store/postgres/journal.js';
import { useCluster } from '../cluster/support.js';
import { fatal, takeAll, throwing } from '../delivery/support.js';
import { temporaryFolder } from '../support/processes.js';
import { bodies, eventually, gate, range, refused } from '../support/rig.js';

const MIB = 2 ** 20;
const filled = (size, n = 1) => new Uint8Array(size).fill(n);

for (const kind of ['the embedded store', 'PostgreSQL']) {
  describe(`with little room in ${kind}`, () => {
    const rig = useCluster();
    /** A commit that writes more than `room` bytes fails. `offered` has the size of each, and `batches` its rows. */
    let disk;

    async function limited(batch, commit) {
      const bytes = batch.reduce((sum, { value }) => sum + (value?.length ?? 0), 0);
      disk.offered.push(bytes);
      disk.batches.push(batch.map(({ table }) => table));
      await disk.held;
      if (bytes > disk.room) throw new ReflexError('STORE_FAILED', 'the disk is full');
      return commit();
    }

    const commit = Reflect.get(PostgresJournal.prototype, 'commit');
    beforeEach(() => {
      disk = { room: Infinity, offered: [], batches: [], data: temporaryFolder() };
      PostgresJournal.prototype.commit = function (batch, epoch) {
        return limited(batch, () => commit.call(this, batch, epoch));
      };
      return serve();
    });
    afterEach(() => (PostgresJournal.prototype.commit = commit));

    function serve() {
      if (kind === 'PostgreSQL') return rig.member('a', { cluster: { partitions: 1 } });
      const inner = openLmdb(disk.data);
      return rig.server({
        journal: { ...inner, commit: (batch, epoch) => limited(batch, () => inner.commit(batch, epoch)) },
      });
    }

    /** Room comes only once the server has stopped, so that what it could not write is lost. */
    async function restart(...clients) {
      await Promise.all(clients.map((client) => client.close({ timeoutMs: 0 })));
      await rig.main.close();
      rig.main = undefined;
      disk.room = Infinity;
      await serve();
    }

    const mailbox = () => rig.connect({ name: 'box', key: 'box', events: { put: {} } });
    const health = async () => (await fetch(`http://127.0.0.1:${rig.main.port}/healthz`)).status;
    const refusal = () => rig.main.logs.find(({ msg }) => msg === 'the store refuses writes');

    it('writes acknowledgements, small results and small sends past a reply that does not fit', async () => {
      const box = await mailbox();
      const [large, small] = await Promise.all([
        box.submit('box', 'put', 'large', { headers: { a: 'b' } }),
        box.submit('box', 'put', 'small'),
        box.send('box', 'put', 'plain'),
      ]);
      disk.room = 50_000;
      await refused((await box.get()).ack(filled(MIB)), 'STORE_FAILED');
      await (await box.get()).ack('fits');
      await (await box.get()).ack();
      await box.send('box', 'put', 'later');
      assert.equal((await box.status(large.id)).state, 'running');
      assert.equal(await health(), 200);

      await restart(box);
      const again = await mailbox();
      assert.equal(await again.result(small.id), 'fits');
      assert.deepEqual(bodies(await takeAll(again)), ['large', 'later']);
    });

    it('writes the results that did not fit once there is room, and ends their jobs', async () => {
      const open = gate();
      const worker = await rig.receiver('jobs', 'run', { handler: (n) => open.then(() => filled(MIB, n)) });
      const jobs = await Promise.all(range(5).map((n) => worker.submit('jobs', 'run', n)));
      disk.room = 50_000;
      open.resolve();
      await refusal();
      disk.room = 1.5 * MIB;
      for (const [n, { id }] of jobs.entries()) assert.equal((await worker.result(id))[0], n);
      await restart(worker);
      assert.equal((await (await rig.connect()).admin('server', {})).waiting, 0);
    });

    it('acknowledges a request whose reply does not fit, and does not run it again', async () => {
      const box = await mailbox();
      const options = { delivery: 'guaranteed', idempotencyKey: 'k' };
      const reply = box.request('box', 'put', 0, options);
      const request = await box.get({}, { timeoutMs: 5000 });
      disk.room = 50_000;
      await request.ack(filled(MIB)).catch(() => {});
      assert.equal((await reply).length, MIB);
      await restart(box);
      const again = await mailbox();
      assert.equal((await refused(again.request('box', 'put', 0, options), 'STORE_FAILED')).outcome, 'unknown');
      assert.deepEqual(await takeAll(again), []);
    });

    it('writes acknowledgements past a dead letter that does not fit, and offers no refused body again', async () => {
      const box = await mailbox();
      const worker = await rig.receiver('failing', 'run', { handler: throwing(fatal()) });
      await box.send('box', 'put', 'plain');
      disk.room = 20_000;
      await box.send('failing', 'run', filled(30_000), { delivery: 'transient' });
      await refusal();
      await refused(box.send('box', 'put', filled(60_000)), 'STORE_FAILED');
      disk.offered = [];
      await (await box.get()).ack();
      disk.room = Infinity;
      await rig.main.logs.find(({ msg }) => msg === 'the store takes writes again');
      assert.ok(Math.max(...disk.offered) < 60_000);
      await restart(box, worker);
      const again = await mailbox();
      assert.deepEqual(bodies(await again.deadLetters({ bodies: true })), [filled(30_000)]);
      assert.deepEqual(await takeAll(again), []);
    });

    it('keeps mail whole where compaction does not fit', async () => {
      const box = await mailbox();
      const sink = await rig.connect({ name: 'sink', events: { put: {} } });
      await Promise.all(range(10).map((n) => box.send(n === 5 ? 'box' : 'sink', 'put', filled(10_000, n))));
      disk.room = 5000;
      await takeAll(sink);
      await refusal();
      await box.send('box', 'put', 'later');
      await restart(box, sink);
      assert.deepEqual(bodies(await takeAll(await mailbox())), [filled(10_000, 5), 'later']);
    });

    it('writes acknowledgements a few at a time if they do not fit together', async () => {
      const box = await mailbox();
      const headers = { padding: 'x'.repeat(4000) };
      for (const n of range(8))
        await Promise.all([
          box.send('box', 'put', n),
          box.send('other', 'put', n, { headers, delivery: 'persistent' }),
        ]);
      disk.room = -1;
      for (const _ of range(8)) await refused((await box.get()).ack(), 'STORE_FAILED');
      assert.equal(await health(), 503);
      disk.room = 10_000;
      // It resolves once all that came before it is on disk.
      await eventually(() =>
        box.purge({}).then(
          () => true,
          () => false,
        ),
      );
      assert.equal(await health(), 200);
      await restart(box);
      assert.deepEqual(bodies(await takeAll(await mailbox())), []);
    });

    it('starts no more jobs while too many replies wait, and keeps each commit small', async () => {
      const open = gate();
      const handler = () => open.then(() => filled(4 * MIB));
      const worker = await rig.receiver('jobs', 'run', { handler, concurrency: 1 });
      const other = await rig.receiver('other', 'put');
      const jobs = await Promise.all(range(30).map((n) => other.submit('jobs', 'run', n)));
      disk.room = 50_000;
      open.resolve();
      await eventually(async () => worker.got.all.length >= 16 && (await other.admin('server', {})).running === 0);
      await eventually(() => other.send('other', 'put', 0).catch(() => false));
      await other.got.take(1);
      assert.ok(worker.got.all.length < 30);
      disk.room = Infinity;
      for (const { id } of jobs) await eventually(async () => (await other.status(id)).state === 'done');
      assert.equal(worker.got.all.length, 30);
      assert.ok(Math.max(...disk.offered) < 40 * MIB);
    });

    it('spreads a flood of sends over several commits', async () => {
      const senders = await Promise.all(range(16).map(() => rig.connect()));
      const box = await mailbox();
      disk.held = gate();
      const sent = senders.map((sender) => sender.send('box', 'put', filled(4 * MIB)));
      await Promise.all(senders.map((sender) => sender.services()));
      disk.held.resolve();
      await Promise.all(sent);
      assert.ok(Math.max(...disk.offered) < 40 * MIB);
      assert.equal((await box.envelopes()).length, 16);
    });

    it('ends a job with its result in one commit while there is room', async () => {
      const box = await mailbox();
      await box.submit('box', 'put', 0);
      const job = await box.get();
      disk.batches = [];
      await job.ack('reply');
      // The rows of `times` are its expiry, and its places in the lists of all jobs and of its addressee's.
      assert.deepEqual(
        disk.batches.map((tables) => tables.sort()),
        [['bodies', 'bodies', 'envelopes', 'results', 'times', 'times', 'times', 'totals']],
      );
    });
  });
}
