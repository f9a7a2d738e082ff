import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { migrateStore } from '../../dist/server/migrate/index.js';
import { Ranks } from '../../dist/server/migrate/ranks.js';
import { sql } from '../support/postgres.js';
import { temporaryFolder } from '../support/processes.js';
import { bodies, eventually, range, refused } from '../support/rig.js';
import { nameIn, PARTITIONS, useCluster } from './support.js';

const COUNT = 300;
const cipher = { use: 'cipher', options: { keys: { k: randomBytes(32).toString('base64') }, current: 'k' } };

describe('migrate, of mail that is paged out', () => {
  const rig = useCluster();
  const names = range(PARTITIONS).map((partition) => nameIn([partition]));
  const persistent = { delivery: 'persistent' };

  for (const reflexes of [[], [cipher]]) {
    const options = { reflexes, limits: { residentMessages: 32 } };

    /** Stops the server, moves its store to the other kind, and serves that. Resolves to the number of messages. */
    async function move() {
      const { data, store } = rig.main;
      await rig.main.close();
      const target = store === undefined ? { store: await rig.postgres.createDatabase() } : { data: temporaryFolder() };
      const [from, to] = [store ?? data, target.store ?? target.data];
      const { messages } = await migrateStore({ from, to, partitions: PARTITIONS, quotas: [], sendWindow: 4096 });
      const paged = await sql(store ?? to, `select distinct partition from reflexmq.entries where kind = 'pages'`);
      assert.equal(paged.length, PARTITIONS);
      if (reflexes.length > 0 && target.data) await refused(rig.server(target), 'INVALID_CONFIG', /needs the codec/);
      rig.main = Object.assign(await rig.server({ ...options, ...target }), target);
      return messages;
    }

    describe(reflexes.length > 0 ? 'under a cipher' : 'in the clear', () => {
      it('keeps each queue in its one order, with ids and delays, there and back', async () => {
        await rig.server(options);
        const optionsOf = (n) => ({ ...persistent, priority: n % 2, orderKey: n % 25 === 0 ? `key ${n}` : undefined });
        const ids = [];
        async function fill(round) {
          const sender = await rig.connect();
          const send = (n) => Promise.all(names.map((name) => sender.submit(name, 'job', n, optionsOf(n))));
          const later = () => sender.send(names[1], 'job', -1, { ...persistent, delayMs: 3_600_000 });
          await Promise.all(range(100).map(later));
          ids.push(...(await Promise.all(range(COUNT, round * COUNT).map(send))).map(([, , { id }]) => id));
          for (const id of [ids[3], ids.at(-COUNT / 2 - 1)]) assert.equal((await sender.status(id)).state, 'waiting');
          await sender.close();
        }
        await fill(0);
        assert.equal(await move(), PARTITIONS * COUNT + 100);
        await fill(1);
        assert.equal(await move(), 2 * (PARTITIONS * COUNT + 100));
        const client = await rig.connect();
        assert.equal((await client.status(ids[COUNT + 7])).state, 'waiting');
        await fill(2);
        const { queues } = await client.admin('queues', {});
        assert.deepEqual(queues.map(({ delayed }) => delayed).sort(), [0, 0, 0, 300]);
        for (const name of names) {
          assert.deepEqual(
            bodies(await (await rig.receiver(name, 'job')).got.take(3 * COUNT)),
            range(3 * COUNT).sort((a, b) => (b % 2) - (a % 2) || a - b),
          );
        }
      });

      it('puts dead letters and their results where a redrive needs them', async () => {
        await rig.server({ reflexes });
        const fail = () => Promise.reject(Object.assign(new Error('no'), { retryable: false }));
        const workers = await Promise.all(names.map((name) => rig.receiver(name, 'job', { handler: fail })));
        const sender = await rig.connect();
        const jobs = await Promise.all(
          range(COUNT).map((n) => sender.submit(names[n % PARTITIONS], 'job', n, persistent)),
        );
        await eventually(async () => (await sender.deadLetters({ limit: COUNT })).length === COUNT);
        await Promise.all([sender, ...workers].map((client) => client.close()));
        // A start pages out all that the window has no room for.
        const { data } = rig.main;
        await rig.main.close();
        rig.main = await rig.server({ ...options, data });
        await rig.main.logs.find(({ msg }) => msg === 'the stored backlog is paged out');

        for (const way of range(3)) {
          assert.equal(await move(), COUNT - way);
          const client = await rig.connect();
          await refused(client.result(jobs[100 + way].id), 'HANDLER_FAILED');
          assert.deepEqual(bodies(await client.deadLetters({ id: jobs[way].id, bodies: true })), [way]);
          assert.equal(await client.purge({ id: jobs[way].id }), 1);
          await client.close();
        }
        const client = await rig.connect();
        for (const name of names) await rig.receiver(name, 'job', { handler: (n) => 2 * n });
        assert.equal(await client.redrive({}), COUNT - 3);
        const results = await Promise.all(jobs.slice(3).map(({ id }) => client.result(id)));
        assert.deepEqual(
          results,
          range(COUNT - 3, 3).map((n) => 2 * n),
        );
      });
    });
  }

  it('keeps the order of each partition, and interleaves them by time, when it only samples the ranks', () => {
    const partitions = [new Ranks(), new Ranks()];
    const count = 100_000;
    // The clock of the second is set back halfway, and pages are not read in the order of their ranks.
    const timeOf = (which, rank) => (which === 1 && rank > count / 2 ? rank - 5000 : rank);
    for (const [which, ranks] of partitions.entries()) {
      for (const rank of range(count).map((n) => ((n * 7919) % count) + 1))
        ranks.add({ rank, acceptedAt: timeOf(which, rank) }, rank % 1000 !== 0);
    }
    Ranks.interleave(partitions);
    const [a, b] = partitions.map((ranks) => range(count, 1).map((rank) => ranks.of(rank)));
    for (const ranks of [a, b]) assert.ok(ranks.every((rank, at) => at === 0 || ranks[at - 1] < rank));
    assert.equal(new Set([...a, ...b]).size, 2 * count);
    assert.ok(a[10_000] < b[11_000] && b[10_000] < a[11_000]);
  });
});
