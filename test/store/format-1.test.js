// test/fixtures/format-1 holds a store, a cluster's database and an outbox as version 0.1.0 wrote them. They are never written again.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { sql, usePostgres } from '../support/postgres.js';
import { root, temporaryFolder } from '../support/processes.js';
import { useRig } from '../support/rig.js';

const fixture = join(root, 'test/fixtures/format-1');
const { url, ids } = JSON.parse(readFileSync(join(fixture, 'manifest.json'), 'utf8'));
const CENTURY_MS = 100 * 365 * 86_400_000;

const contentOf = (file) => gunzipSync(readFileSync(join(fixture, `${file}.gz`)));

function unpack(file) {
  const folder = temporaryFolder();
  writeFileSync(join(folder, file), contentOf(file));
  return folder;
}

async function takeAll(service) {
  const messages = [];
  for (let message; (message = await service.get()); await message.ack()) messages.push(message);
  return messages;
}

describe('format 1 in LMDB', () => {
  opensWhole(useRig(), () => ({ data: unpack('journal.mdb') }));
});

describe('format 1 in PostgreSQL', () => {
  const [postgres, rig] = [usePostgres(), useRig()];

  opensWhole(rig, async () => {
    const store = await postgres.createDatabase();
    await sql(store, contentOf('postgres.sql').toString());
    return { store };
  });

  it('keeps its results', async () => {
    assert.deepEqual(await (await rig.connect()).result(ids.job), { n: 16 });
  });
});

/** `restore` gives the options of a server on a new copy of the store. */
function opensWhole(rig, restore) {
  const mailbox = (name) => rig.connect({ name, key: `${name}-1`, type: 'backend', events: { audit: {}, note: {} } });
  let shop;

  beforeEach(async () => {
    const reflexes = [{ use: 'keeper' }, { use: 'compress' }];
    await rig.server({ ...(await restore()), directory: fixture, reflexes, limits: { deadLetterMs: CENTURY_MS } });
    shop = await rig.connect({ name: 'shop', key: 'shop-1' });
  });

  it('keeps its registrations', async () => {
    const [billing] = await shop.services({ properties: { rooms: 'b' } });
    assert.deepEqual([billing.name, billing.type, billing.connected], ['billing', 'backend', false]);
    assert.deepEqual(billing.events.audit.schema, { type: 'object' });
  });

  it('keeps its waiting mail, whole and in order', async () => {
    const mail = await takeAll(await mailbox('billing'));
    const expected = ['urgent', 'plain', 'options', 'broadcast', 'twoCopies', 'once', 'compressed', 'forwarded'];
    assert.deepEqual(
      mail.map(({ id }) => id),
      expected.map((name) => ids[name]),
    );
    assert.deepEqual(
      mail.map(({ body }) => body),
      [
        { n: 3 },
        JSON.parse('{"n":1,"text":"naïve 😀","__proto__":null}'),
        { n: 2, bytes: new Uint8Array([0, 255]) },
        { n: 4 },
        { n: 5 },
        { n: 6 },
        { n: 7, text: 'z'.repeat(10_000) },
        { n: 8 },
      ],
    );
    assert.deepEqual([mail[2].headers, mail[2].from.name], [{ trace: 't' }, 'shop']);
    assert.deepEqual(
      (await takeAll(await mailbox('archive'))).map(({ body }) => body.n),
      [4, 5, 8],
    );
    assert.equal(await shop.clear(ids.delayed), true);
  });

  it('keeps its seeds', async () => {
    const late = () => rig.connect({ name: 'late', events: { hello: {} } }).then(takeAll);
    assert.deepEqual(
      (await late()).map(({ id }) => id),
      [ids.seed, ids.limitedSeed],
    );
    assert.deepEqual(
      (await late()).map(({ body }) => body),
      [{ n: 10 }],
    );
  });

  it('keeps its dead letters, idempotency keys and the storage of its reflexes', async () => {
    const [dead, ...others] = await shop.deadLetters({ bodies: true });
    assert.deepEqual([dead.id, dead.body, dead.attempts, others], [ids.dead, { n: 13 }, 1, []]);
    assert.match(dead.reason.message, /card declined/);
    assert.equal((await shop.send('billing', 'audit', {}, { idempotencyKey: 'once' })).id, ids.once);
    assert.deepEqual(await shop.request('billing', 'echo', {}, { delivery: 'guaranteed', idempotencyKey: 'asked' }), {
      n: 12,
    });
    assert.deepEqual(await shop.request('keeper', 'get'), { n: 14 });
  });

  it("sends what a client's outbox holds", async () => {
    const billing = await mailbox('billing');
    await takeAll(billing);
    // The address that it was written for must be listed. Its role keeps it from being dialled.
    const servers = [
      { url: rig.main.url, role: 1 },
      { url, role: 2 },
    ];
    await rig.connect({ servers, roles: [1], key: 'till-1', outbox: { directory: unpack('outbox.mdb') } });
    assert.deepEqual((await billing.get({}, { timeoutMs: 5000 })).body, { n: 15 });
  });
}
