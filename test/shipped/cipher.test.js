import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { openLmdb } from '../../dist/server/store/lmdb.js';
import { cli, startNode, temporaryFolder } from '../support/processes.js';
import { useReflexRig } from '../support/reflexes.js';
import { Arrivals, gate, range, refused } from '../support/rig.js';
import { bodiesOf, contentOf, exampleOf, reloadProblem } from './routing-support.js';

const [A, B] = range(2).map(() => randomBytes(32).toString('base64'));
const cipher = (keys, current = Object.keys(keys).at(-1)) => ({ use: 'cipher', options: { keys, current } });

describe('cipher', () => {
  const rig = useReflexRig();
  const leave = async (...bodies) => {
    const shop = await rig.connect();
    await Promise.all(bodies.map((body) => shop.send('vault', 'keep', body, { delivery: 'persistent' })));
  };
  async function collect(count) {
    const vault = await rig.connect({ name: 'vault', events: { keep: {} } });
    const messages = [];
    while (messages.length < count) messages.push(await vault.get({}, { timeoutMs: 60_000 }));
    await Promise.all(messages.map((message) => message.ack()));
    await vault.close();
    return bodiesOf(messages);
  }
  async function restart(entries, data = rig.main.data) {
    await rig.main.close();
    rig.main = await rig.serve({}, entries, { data });
  }
  /** Resolves to whether the reload took effect. */
  async function reloads(entries) {
    const { logs } = rig.main;
    const before = logs.all.length;
    await rig.change({}, entries);
    return logs.all.slice(before).some(({ msg }) => msg === 'reflexes reloaded');
  }

  /** A server that commits through `around`. */
  function serveWith(entries, around) {
    const data = temporaryFolder();
    const lmdb = openLmdb(data);
    const commit = (batch, epoch) => around(batch, () => lmdb.commit(batch, epoch));
    return rig.serve({}, entries, { data, journal: { ...lmdb, commit } });
  }

  const SECRETS = ['waiting body', 'dead body', 'transient dead body', 'stored reply', 'remembered reply'];
  const ask = (shop, body, options) => shop.request('oracle', 'ask', body, { delivery: 'guaranteed', ...options });
  async function storeSecrets() {
    const handler = (body) => {
      if (typeof body === 'number') return SECRETS[body];
      throw Object.assign(new Error('no'), { retryable: false });
    };
    const shop = await rig.receiver('oracle', 'ask', { handler });
    await leave(SECRETS[0]);
    await refused(shop.send('oracle', 'ask', SECRETS[1], { until: 'processed' }), 'HANDLER_FAILED');
    await refused(
      shop.send('oracle', 'ask', SECRETS[2], { until: 'processed', delivery: 'transient' }),
      'HANDLER_FAILED',
    );
    await ask(shop, 3);
    await ask(shop, 4, { idempotencyKey: 'once' });
    await rig.main.close();
    return SECRETS.filter((secret) => contentOf(rig.main.data).includes(secret));
  }

  it('leaves no body, dead letter or stored reply readable in the data folder', async () => {
    process.env.CIPHER_KEY = A;
    rig.later(() => delete process.env.CIPHER_KEY);
    const example = exampleOf('storage-codecs.md', 'cipher');
    await rig.serve({}, example);
    assert.deepEqual(await storeSecrets(), []);
    await restart(example);
    const shop = await rig.connect();
    assert.deepEqual(await collect(1), [SECRETS[0]]);
    assert.deepEqual(bodiesOf(await shop.deadLetters({ bodies: true })), SECRETS.slice(1, 3));
    assert.equal(await ask(shop, 4, { idempotencyKey: 'once' }), SECRETS[4]);
  });

  it('writes in the clear with no current key', async () => {
    await rig.serve({}, [cipher({ a: A }, null)]);
    assert.ok((await storeSecrets()).includes(SECRETS[0]));
  });

  it('rotates, and lets go of a key and then of itself once their mail has gone', async () => {
    await rig.serve({}, []);
    await leave('clear');
    assert.ok(await reloads([cipher({ a: A })]));
    await leave('under a');
    assert.ok(await reloads([cipher({ a: A, b: B })]));
    await leave('under b');
    await restart([cipher({ a: A, b: B })]);
    assert.deepEqual(await collect(2), ['clear', 'under a']);
    assert.ok(await reloads([cipher({ b: B })]));
    assert.ok(!(await reloads([])));
    assert.deepEqual(await collect(1), ['under b']);
    assert.ok(await reloads([]));
    await restart([]);
  });

  it('can be removed after a stored request, once its caller has left', async () => {
    await rig.serve({}, [cipher({ a: A })]);
    await rig.receiver('oracle', 'ask', { handler: () => 'reply' });
    const shop = await rig.connect();
    await ask(shop, 0);
    await shop.close();
    await restart([]);
  });

  it('drops a key that nothing needs while a commit is under way, but not the key of that commit', async () => {
    const [writing, finish] = [gate(), gate()];
    rig.later(finish.resolve);
    await serveWith([cipher({ a: A, b: B })], async (batch, commit) => {
      if (batch.some(({ table }) => table === 'bodies')) await (writing.resolve(), finish);
      return commit();
    });
    const leaving = leave('under b');
    await writing;
    assert.ok(!(await reloads([cipher({ a: A })])));
    assert.ok(await reloads([cipher({ b: B })]));
    finish.resolve();
    await leaving;
  });

  for (const [what, entries] of Object.entries({
    'a missing key': [cipher({ b: B })],
    'a wrong key': [cipher({ a: B })],
    'no cipher': [],
  })) {
    it(`refuses a reload and a start with ${what}, and keeps every record`, async () => {
      await rig.serve({}, [cipher({ a: A })]);
      await leave('before');
      await rig.change({}, entries);
      assert.match(reloadProblem(rig.main), /needs the codec "cipher:a/);
      await leave('after');
      await refused(restart(entries), 'INVALID_CONFIG', /needs the codec "cipher:a/);
      await restart([cipher({ a: A })]);
      assert.deepEqual(await collect(2), ['before', 'after']);
    });
  }

  it('refuses a key of the wrong size, and an unknown current key', async () => {
    await refused(rig.serve({}, [cipher({ a: 'short' })]), 'INVALID_CONFIG', /32 bytes/);
    await refused(rig.serve({}, [cipher({ a: A }, 'b')]), 'INVALID_CONFIG', /"current"/);
  });

  describe('behind compress', () => {
    const both = ['compress', cipher({ a: A })];

    it('stores mail small and unreadable, and so does a backup', async () => {
      const text = 'top secret '.repeat(100_000);
      const { data } = await rig.serve({}, both);
      await leave(text);
      const copy = rig.scratch.path('backup');
      const backup = startNode(cli, ['backup', copy, '--data', data, '--config', rig.scratch.path('config')]);
      assert.equal((await backup.exited).code, 0);
      assert.ok(contentOf(copy).length < text.length / 4 && !contentOf(copy).includes('top secret'));
      await restart(both, copy);
      assert.deepEqual(await collect(1), [text]);
    });

    it('keeps a straggler whole when its row is compacted', async () => {
      const deletions = new Arrivals();
      await serveWith(both, async (batch, commit) => {
        await commit();
        if (batch.some(({ table, value }) => table === 'bodies' && value === undefined)) deletions.push(batch);
      });
      const bodies = range(20).map((index) => `top secret ${index} `.repeat(100));
      await leave(...bodies);
      await collect(19);
      await deletions.find((batch) => batch.some(({ table, value }) => table === 'bodies' && value !== undefined));
      await restart(both);
      assert.ok(!contentOf(rig.main.data).includes('top secret'));
      assert.deepEqual(await collect(1), bodies.slice(19));
    });
  });
});
