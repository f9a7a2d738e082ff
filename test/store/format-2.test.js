// test/fixtures/format-2 holds a store and a cluster's database with mail that is paged out. They are never written again.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { sql, usePostgres } from '../support/postgres.js';
import { root, temporaryFolder } from '../support/processes.js';
import { bodies, range, refused, useRig } from '../support/rig.js';

const fixture = join(root, 'test/fixtures/format-2');
const manifest = JSON.parse(readFileSync(join(fixture, 'manifest.json'), 'utf8'));
const CENTURY_MS = 100 * 365 * 86_400_000;

const contentOf = (file) => gunzipSync(readFileSync(join(fixture, `${file}.gz`)));

describe('format 2 in LMDB', () => {
  const rig = useRig();
  function restore() {
    const data = temporaryFolder();
    writeFileSync(join(data, 'journal.mdb'), contentOf('journal.mdb'));
    return { data };
  }

  opensWhole(rig, manifest.lmdb, restore);

  it('knows the codec that it needs', () => refused(rig.server(restore()), 'INVALID_CONFIG', /needs the codec/));
});

describe('format 2 in PostgreSQL', () => {
  const postgres = usePostgres();

  opensWhole(useRig(), manifest.postgres, async () => {
    const store = await postgres.createDatabase();
    await sql(store, contentOf('postgres.sql').toString());
    return { store };
  });
});

/** `ids` has that of one message of each kind. `restore` gives the options of a server on a new copy of the store. */
function opensWhole(rig, ids, restore) {
  let shop;

  beforeEach(async () => {
    await rig.server({ ...(await restore()), reflexes: [{ use: 'compress' }], limits: { deadLetterMs: CENTURY_MS } });
    shop = await rig.connect({ name: 'shop', key: 'shop-1' });
  });

  it('keeps its waiting mail, whole and in order, and finds it by id', async () => {
    assert.equal(await shop.clear(ids.queued), true);
    const mail = await (await rig.receiver('billing', 'audit')).got.take(399);
    assert.deepEqual(
      bodies(mail),
      range(400)
        .toSpliced(100, 1)
        .sort((a, b) => (b % 2) - (a % 2) || a - b),
    );
    assert.ok(mail.every(({ body, headers, from }) => headers.n === body && from.name === 'shop'));
  });

  it('keeps its delayed mail', async () => {
    assert.equal(await shop.clear(ids.delayed), true);
    const { queues } = await shop.admin('queues', {});
    assert.equal(queues.find(({ event }) => event === 'audit').delayed, 199);
  });

  it('keeps its dead letters and results', async () => {
    assert.deepEqual(await shop.result(ids.job), { text: 'z'.repeat(1000) });
    await refused(shop.result(ids.dead), 'HANDLER_FAILED', /card declined/);
    assert.deepEqual(bodies(await shop.deadLetters({ limit: 1000, bodies: true })), range(200));
    await rig.receiver('cards', 'charge', { handler: (n) => 2 * n });
    assert.equal(await shop.redrive({ id: ids.dead }), 1);
    assert.equal(await shop.result(ids.dead), 200);
  });
}
