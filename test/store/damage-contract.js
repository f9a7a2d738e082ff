// What a damaged row may and may not do, whatever the store.
import assert from 'node:assert/strict';
import { bodies, eventually, range, refused } from '../support/rig.js';

/**
 * `serve(options)` starts a server on the test's store. While none runs, `rows(table)` gives keys and values,
 * `flip(text)` changes a bit of the body or reply that holds `text`, `remove(table, key)` deletes a row, and
 * `spoil(table, text)` ruins the rows of a table that hold `text`.
 */
export function damageContract(rig, { serve, rows, flip, remove, spoil, migrate }) {
  const store = (sender, body, options) => sender.send('box', 'put', body, { delivery: 'persistent', ...options });
  const mailbox = () => rig.connect({ name: 'box', events: { put: {} } });

  async function stopped(fill, options) {
    const server = await serve(options);
    const sender = await rig.connect();
    const made = await fill(sender);
    await sender.close();
    await server.close();
    rig.main = undefined;
    return made;
  }

  /** Three rows of one message each. Resolves to the id of the second. */
  const threeRows = () =>
    stopped(async (sender) => {
      const ids = [];
      for (const body of ['first', 'the marked body', 'last']) ids.push((await store(sender, body)).id);
      return ids[1];
    });

  const letters = async (client, options) =>
    (await client.deadLetters(options)).map(({ id, reason, body }) => [id, reason.code, body]);
  const damagedRows = async (client) => (await client.admin('server', {})).damagedRows;

  const damages = { damaged: () => flip('the marked body'), missing: () => remove('bodies', '2'.padStart(16, '0')) };
  for (const [name, damage] of Object.entries(damages)) {
    it(`dead-letters the mail of a ${name} row, delivers the rest, and says so until it is purged`, async () => {
      const id = await threeRows();
      await damage();
      await assert.rejects(migrate(), /damaged: its row "bodies\/0+2".*purge/);
      const server = await serve();
      const worker = await rig.receiver('box', 'put');
      assert.deepEqual(bodies(await worker.got.take(2)), ['first', 'last']);
      assert.deepEqual(await letters(worker, { bodies: true }), [[id, 'DAMAGED', undefined]]);
      assert.match((await server.logs.find(({ msg }) => msg === 'a stored row is damaged')).row, /^bodies\/0+2$/);
      const metrics = await (await fetch(`http://127.0.0.1:${server.port}/metrics`)).text();
      assert.match(metrics, /^reflexmq_damaged_rows 1$/m);

      assert.equal(await worker.redrive({}), 1);
      assert.deepEqual(await eventually(async () => (await letters(worker))[0]), [id, 'DAMAGED', undefined]);
      await worker.purge({});
      assert.equal(await damagedRows(worker), 0);
      assert.equal(worker.got.all.length, 2);
    });
  }

  it('lets a get() for damaged mail time out', async () => {
    const id = await threeRows();
    await flip('the marked body');
    await serve();
    const box = await mailbox();
    assert.equal(await box.get({ id }, { timeoutMs: 50 }), undefined);
    assert.equal((await box.get()).body, 'first');
  });

  it('lists the envelopes around damaged mail', async () => {
    const id = await threeRows();
    await flip('the marked body');
    await serve();
    const listed = await (await mailbox()).envelopes();
    assert.deepEqual(
      listed.map((envelope) => envelope.id === id),
      [false, false],
    );
  });

  it('is found by compaction, which goes on with the other rows', async () => {
    const fillers = await stopped(async (sender) => {
      const ids = [];
      for (const straggler of ['the marked body', 'sound']) {
        const [, { id }] = await Promise.all([store(sender, straggler), store(sender, 'x'.repeat(8000))]);
        ids.push(id);
      }
      return ids;
    });
    await flip('the marked body');
    const server = await serve();
    const client = await rig.connect();
    await Promise.all(fillers.map((id) => client.clear(id)));
    await server.logs.find(({ msg }) => msg === 'a stored row is damaged');
    await client.close();
    await server.close();
    rig.main = undefined;
    // The sound one has moved out of this row.
    await remove('bodies', '2'.padStart(16, '0'));
    await serve();
    const worker = await rig.receiver('box', 'put');
    assert.deepEqual(bodies(await worker.got.take(1)), ['sound']);
    assert.equal((await worker.deadLetters())[0].reason.code, 'DAMAGED');
  });

  it('fails result() of a damaged reply, and of no other', async () => {
    const ids = await stopped(async (sender) => {
      await rig.receiver('jobs', 'run', { handler: (body) => `reply to ${body}` });
      const jobs = await Promise.all(['one', 'two'].map((body) => sender.submit('jobs', 'run', body)));
      for (const { id } of jobs) await sender.result(id);
      return jobs.map(({ id }) => id);
    });
    await flip('reply to one');
    await assert.rejects(migrate(), /damaged: its row "bodies\/reply /);
    await serve();
    const client = await rig.connect();
    await refused(client.result(ids[0]), 'DAMAGED');
    assert.equal(await client.result(ids[1]), 'reply to two');
  });

  it('starts without damaged envelopes, and writes nothing over them', async () => {
    await stopped(async (sender) => {
      await store(sender, 'first');
      await store(sender, 'last', { orderKey: 'the marked key' });
    });
    await spoil('envelopes', 'the marked key');
    await stopped((sender) => store(sender, 'new'));
    await serve();
    const worker = await rig.receiver('box', 'put');
    assert.deepEqual(bodies(await worker.got.take(2)), ['first', 'new']);
    assert.equal(await damagedRows(worker), 1);
  });

  it('starts without a damaged registration or result, and refuses a repeat of a damaged idempotency key', async () => {
    const job = await stopped(async (sender) => {
      const handler = () => Promise.reject(Object.assign(new Error('the marked error'), { retryable: false }));
      await rig.receiver('the marked service', 'run', { handler }, { key: 'k' });
      const { id } = await sender.submit('the marked service', 'run', 0);
      await refused(sender.result(id), 'HANDLER_FAILED');
      await sender.purge({});
      await store(sender, 'once', { idempotencyKey: 'k' });
      return id;
    });
    await spoil('services', 'the marked service');
    await spoil('results', 'the marked error');
    await spoil('idempotency', 'sent');
    await serve();
    const client = await rig.connect();
    await refused(client.result(job), 'NOT_FOUND');
    assert.ok((await damagedRows(client)) >= 3);
    await refused(store(client, 'twice', { idempotencyKey: 'k' }), 'DAMAGED');
    assert.deepEqual(bodies(await (await rig.receiver('box', 'put')).got.take(1)), ['once']);
  });

  describe('of mail that is paged out', () => {
    const COUNT = 600;
    const small = { limits: { residentMessages: 32 } };
    const isReported = (server, table) => server.logs.find(({ row }) => row?.startsWith(`${table}/`));
    const takeBodies = async (count) => bodies(await (await rig.receiver('box', 'put')).got.take(count));

    /** Resolves to the ids. */
    async function paged(optionsOf = () => ({})) {
      const send = (sender) => (n) => store(sender, n, { headers: { mark: `number ${n}.` }, ...optionsOf(n) });
      const sent = await stopped((sender) => Promise.all(range(COUNT).map(send(sender))));
      const server = await serve(small);
      await server.logs.find(({ msg }) => msg === 'the stored backlog is paged out');
      await server.close();
      rig.main = undefined;
      return sent.map(({ id }) => id);
    }

    /** The key of the page that holds a number, and the numbers of all other mail. */
    async function pageOf(n) {
      const [key, value] = (await rows('pages')).find(([, value]) => value.includes(`number ${n}.`));
      return [key, range(COUNT).filter((other) => !value.includes(`number ${other}.`))];
    }

    for (const [place, n] of Object.entries({ first: 0, middle: 300 })) {
      it(`loses only the mail of a damaged ${place} page, says so at each start, and writes nothing over it`, async () => {
        const ids = await paged();
        const [key, others] = await pageOf(n);
        await spoil('pages', `number ${n}.`);
        await assert.rejects(migrate(), /damaged: its row "pages\//);
        await stopped(async (client) => {
          assert.equal(await client.clear(ids[n]), false);
          assert.deepEqual(await takeBodies(others.length), others);
          await eventually(async () => (await client.processing('box', 'put')).running === 0);
          assert.equal((await client.processing('box', 'put')).waiting, 0);
          assert.equal(await damagedRows(client), 1);
        }, small);
        const server = await serve(small);
        assert.equal((await isReported(server, 'pages')).row, `pages/${key}`);
        await store(await rig.connect(), 'new');
        await server.close();
        assert.ok((await rows('envelopes')).every(([segment]) => segment > key.split('/').at(-1)));
      });
    }

    it('dead-letters the mail of a page whose bodies are missing', async () => {
      await paged();
      const [key, others] = await pageOf(300);
      await remove('bodies', key.split('/').at(-1));
      await assert.rejects(migrate(), /damaged: its row "bodies\//);
      await serve(small);
      assert.deepEqual(await takeBodies(others.length), others);
      assert.equal((await (await rig.connect()).deadLetters({ limit: COUNT })).length, COUNT - others.length);
    });

    for (const fault of ['damaged', 'missing']) {
      it(`counts a ${fault} run again`, async () => {
        await paged();
        const before = await rows('runs');
        await (fault === 'damaged' ? spoil('runs', 'queued') : remove('runs', before[0][0]));
        await stopped(async (client) => {
          await isReported(rig.main, 'runs');
          assert.equal((await client.processing('box', 'put')).waiting, COUNT);
          await eventually(async () => (await damagedRows(client)) === 0);
        });
        assert.deepEqual(await rows('runs'), before);
        await serve(small);
        assert.deepEqual(await takeBodies(COUNT), range(COUNT));
      });
    }

    it('reports a missing page once the rest of its queue has gone', async () => {
      await paged();
      const [key, others] = await pageOf(300);
      await remove('pages', key);
      const server = await serve(small);
      assert.deepEqual(await takeBodies(others.length), others);
      assert.equal((await isReported(server, 'pages')).reason, `it is missing, with ${COUNT - others.length} messages`);
    });

    it('finds a message by its id though its row of ids is damaged', async () => {
      const ids = await paged();
      await spoil('ids', (await pageOf(300))[0]);
      const server = await serve(small);
      const client = await rig.connect();
      assert.equal(await client.clear(ids[300]), true);
      await isReported(server, 'ids');
      await eventually(async () => (await damagedRows(client)) === 0);
      assert.deepEqual(await takeBodies(COUNT - 1), range(COUNT).toSpliced(300, 1));
    });

    it('expires a message though its row of times is damaged', async () => {
      const ids = await paged((n) => ({ ttlMs: n === 300 ? 5000 : undefined }));
      await spoil('times', (await pageOf(300))[0]);
      const server = await serve(small);
      const client = await rig.connect();
      await eventually(async () => (await client.admin('server', {})).deadLetters === 1);
      assert.equal((await letters(client))[0][0], ids[300]);
      await isReported(server, 'times');
      assert.deepEqual(await takeBodies(COUNT - 1), range(COUNT).toSpliced(300, 1));
    });
  });

  it('refuses to start without a damaged pause', async () => {
    await stopped((sender) => sender.pause('the marked service'));
    await spoil('pauses', 'the marked service');
    await refused(serve(), 'STORE_FAILED', /damaged/);
  });
}
