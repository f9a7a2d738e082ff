import assert from 'node:assert/strict';
import { createHmac } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { sql, usePostgres } from '../support/postgres.js';
import { root } from '../support/processes.js';
import { eventually, refused, useRig } from '../support/rig.js';
import { pages } from './manual.js';

const directory = join(root, 'docs/examples/cookbook/reflexes');
const { blocks } = pages.find(({ path }) => path === join('docs/guides/cookbook.md'));
const settings = blocks.filter(({ language }) => language === 'json').map(({ code }) => JSON.parse(code));

describe('the cookbook', () => {
  const rig = useRig();

  /** Runs a recipe by the entry that the page gives for it. */
  function serve(use, options, serverOptions) {
    const entry = settings.find((one) => one.use === use);
    return rig.server({
      directory,
      reflexes: [{ ...entry, options: { ...entry.options, ...options } }],
      ...serverOptions,
    });
  }

  it('shows the very files that are tested', () => {
    const files = readdirSync(directory, { recursive: true }).filter((name) => name.endsWith('.ts'));
    assert.deepEqual(
      new Set(blocks.filter(({ language }) => language === 'ts').map(({ code }) => code)),
      new Set(files.map((name) => `// reflexes/${String(name)}\n${readFileSync(join(directory, name), 'utf8')}`)),
    );
  });

  it("verifies a webhook's signature over its exact bytes", async () => {
    const secret = 'a secret of some length';
    const { url } = await serve('verify-webhook', { secret }, { routes: settings.find(({ routes }) => routes).routes });
    const worker = await rig.receiver('github', 'hook');
    const sign = (text, key = secret) => `sha256=${createHmac('sha256', key).update(text).digest('hex')}`;
    const post = async (body, signature) => {
      const headers = { 'content-type': 'application/json', ...(signature && { 'x-hub-signature-256': signature }) };
      return (await fetch(new URL('/hooks/github', url.replace('ws', 'http')), { method: 'POST', headers, body }))
        .status;
    };
    const text = '{\n  "title": "\\u003cé>",\n  "n": 1.0\n}';

    for (const signature of [undefined, 'short', sign(text, 'another'), sign('{}')])
      assert.equal(await post(text, signature), 403);
    assert.equal(await post(''), 403);
    await refused(worker.send('github', 'hook', { title: 'forged' }), 'FORBIDDEN');
    assert.equal(await post(text, sign(text)), 202);
    assert.deepEqual((await worker.got.next()).body, { title: '<é>', n: 1 });
  });

  describe('with a database', () => {
    const postgres = usePostgres();

    it('enriches from it, caches, and closes its connections', async () => {
      const database = await postgres.createDatabase();
      await sql(database, `create table customers as select 'c1' as id, 'Ada' as name, 'gold' as tier`);
      const server = await serve('add-customer', { database: `${database}?application_name=recipe` });
      const shop = await rig.receiver('shop', 'order', { handler: ({ customer }) => customer });
      const order = (body) => shop.request('shop', 'order', body);

      assert.deepEqual(await order({ customerId: 'c1', customer: 'forged' }), { name: 'Ada', tier: 'gold' });
      for (const body of [undefined, {}, { customerId: "' or ''='" }]) await refused(order(body), 'REJECTED');
      await sql(database, 'drop table customers');
      assert.equal((await order({ customerId: 'c1' })).name, 'Ada');
      await refused(order({ customerId: 'c2' }), 'REFLEX_FAILED');

      await server.close();
      const open = `select 1 from pg_stat_activity where application_name = 'recipe'`;
      await eventually(async () => (await sql(database, open)).length === 0);
    });
  });

  it('masks personal data for all but the listed users', async () => {
    await serve('mask');
    const receivers = await Promise.all(
      ['billing', 'analytics', undefined].map((user, n) => rig.receiver(`r${n}`, 'signed-up', {}, { user })),
    );
    const bodyWith = (email, phone) => ({ email, photo: new Uint8Array([5]), contacts: [{ phone, kind: 'home' }] });
    await receivers[0].broadcast('*', 'signed-up', bodyWith('ada@example.com', 123));
    assert.deepEqual(await Promise.all(receivers.map(async ({ got }) => (await got.next()).body)), [
      bodyWith('ada@example.com', 123),
      bodyWith('***', '***'),
      bodyWith('***', '***'),
    ]);
  });

  it('upgrades old versions before the schema is checked', async () => {
    const server = await serve('upgrade-order');
    const schema = { type: 'object', properties: { version: { const: 3 } }, required: ['version', 'items'] };
    const shop = await rig.receiver('shop', 'order', { schema, handler: (body) => body });
    const newest = { version: 3, items: [{ name: 'tea', cents: 1999 }] };
    for (const body of [{ item: 'tea', price: 19.99 }, { version: 2, item: 'tea', cents: 1999 }, newest])
      assert.deepEqual(await shop.request('shop', 'order', body), newest);
    await refused(shop.request('shop', 'order', { version: 4 }), 'INVALID_BODY');
    assert.equal(server.reflexes()[0].metrics.upgraded, 2);
  });

  it('moderates text in a thread, and does not start with a broken pattern', async () => {
    await assert.rejects(serve('moderate', { patterns: ['('] }), /scan\.ts:4: .*Invalid regular expression/);
    await serve('moderate');
    const forum = await rig.receiver('forum', 'post', { handler: () => 'posted' });
    assert.equal(await forum.request('forum', 'post', { text: 'An idiom' }), 'posted');
    for (const text of ['You IDIOT', 'fr\u200bée  money', undefined])
      await refused(forum.request('forum', 'post', { text }), 'REJECTED');
  });
});
