import assert from 'node:assert/strict';
import { useCluster } from '../cluster/support.js';
import { eventually, range, useRig } from '../support/rig.js';

const failing = { retry: { attempts: 1 }, concurrency: 64, handler: () => Promise.reject(new Error('no')) };
const NAMES = ['Billing', 'mail', 'search', 'stock'];
const idsOf = (messages) => new Set(messages.map(({ id }) => id));
const limits = { residentMessages: 64 };

/** `start` resolves to the server that clients meet. */
function paging(rig, start) {
  const pageOf = (admin, params) => admin.admin('deadLetterPage', params);
  const dead = (admin, total) => eventually(async () => (await pageOf(admin, { limit: 1 })).total === total);

  it('pages, counts and searches dead letters, in memory and on disk', async () => {
    await start({ limits });
    for (const name of NAMES) await rig.receiver(name, 'sendInvoice', failing);
    const sender = await rig.connect();
    const sent = await Promise.all(range(1000).map((n) => sender.send(NAMES[n % 4], 'sendInvoice', n)));
    await sender.close();
    const admin = await rig.connect();
    await dead(admin, 1000);

    for (const [search, expected] of [
      ['', sent],
      ['bILL', sent.filter((_, n) => n % 4 === 0)],
      ['INVOICE', sent],
      [sent[777].id.toUpperCase(), [sent[777]]],
      ['*', []],
    ]) {
      const letters = [];
      let cursor;
      do {
        const page = await pageOf(admin, { match: { search }, cursor, limit: 125 });
        assert.equal(page.total, expected.length, search);
        letters.push(...page.letters);
        cursor = page.cursor;
      } while (cursor !== undefined);
      assert.deepEqual([letters.length, idsOf(letters)], [expected.length, idsOf(expected)]);
      assert.ok(letters.every(({ diedAt }, n) => n === 0 || diedAt >= letters[n - 1].diedAt));
    }

    const { asOf } = await pageOf(admin, { match: { search: 'bill' } });
    await admin.send('Billing', 'sendInvoice', 'later');
    await dead(admin, 1001);
    assert.equal(await admin.purge({ search: 'bill', asOf }), 250);
    assert.deepEqual(
      (await admin.deadLetters({ search: 'bill', bodies: true })).map(({ body }) => body),
      ['later'],
    );
  });

  it('acts on one copy of a message alone', async () => {
    await start();
    for (const name of NAMES) await rig.receiver(name, 'show', failing, { type: 'screen' });
    const admin = await rig.connect();
    for (const copies of ['all', 4]) {
      await admin.send({ type: 'screen' }, 'show', {}, { copies });
      await dead(admin, 4);
      const [{ id, service }] = (await pageOf(admin, { match: { search: 'STOCK' } })).letters;
      assert.equal(await admin.purge({ id, service: null }), 0);
      assert.equal(await admin.purge({ id, service }), 1);
      assert.deepEqual((await admin.deadLetters()).map(({ serviceName }) => serviceName).sort(), NAMES.slice(0, 3));
      await admin.purge({});
    }
  });

  it('pages and searches services and mailboxes', async () => {
    await start();
    const names = range(9).map((n) => `Till-${n}`);
    for (const name of names) await (await rig.connect({ name, events: { note: {} } })).send(name, 'note', {});
    const admin = await rig.connect();
    for (const [method, namesIn] of [
      ['roster', ({ services }) => services.map(({ name }) => name)],
      ['queues', ({ queues }) => queues.map(({ to }) => to.name)],
    ]) {
      const ask = (offset) => admin.admin(method, { search: 'tILL', offset, limit: 2 });
      const pages = await Promise.all([0, 2, 4, 6, 8].map(ask));
      assert.deepEqual(pages.flatMap(namesIn), names);
      assert.ok(pages.every(({ total }) => total === 9));
      assert.deepEqual(namesIn(await admin.admin(method, { search: 'L-7' })), ['Till-7']);
    }
  });
}

describe("an operator's lists", () => {
  describe('on a lone server', () => {
    const rig = useRig();
    paging(rig, (options) => rig.server(options));
  });

  describe('in a cluster', () => {
    const rig = useCluster();
    paging(rig, (options) => rig.pair(options));
  });
});
