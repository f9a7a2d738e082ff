import assert from 'node:assert/strict';
import { useDatabase } from './postgres-rig.js';

const bytes = (text) => Buffer.from(text);

describe('the shared rows of a PostgreSQL store', () => {
  const rig = useDatabase();

  it("apply one caller's writes in order, and report changes and deletions once", async () => {
    const [{ shared: a }, { shared: b }] = [await rig.open(), await rig.open()];
    await Promise.all([
      a.write([
        ['x', bytes('0')],
        ['é\0', new Uint8Array()],
      ]),
      a.write([
        ['x', bytes('1')],
        ['x', bytes('2')],
        ['y', undefined],
      ]),
    ]);
    const all = await b.changes(0);
    assert.equal(all.complete, true);
    assert.deepEqual(Object.fromEntries(all.rows), { x: bytes('2'), 'é\0': bytes('') });

    await b.write([['x', undefined]]);
    const next = await a.changes(all.version);
    assert.deepEqual([next.complete, next.rows], [false, [['x', undefined]]]);
    assert.deepEqual(await a.changes(next.version), { version: next.version, complete: false, rows: [] });
  });

  it('show a reader every write of several writers', async () => {
    const [reader, ...writers] = await Promise.all([1, 2, 3, 4].map(() => rig.open()));
    let writing = true;
    const written = Promise.all(
      writers.map(async ({ shared }, writer) => {
        for (let n = 0; n < 50; n++) await shared.write([[`${writer}/${n}`, bytes('v')]]);
      }),
    ).finally(() => (writing = false));
    const seen = [];
    for (let version = 0, last = false; !last;) {
      last = !writing;
      const changes = await reader.shared.changes(version);
      seen.push(...changes.rows.map(([key]) => key));
      version = changes.version;
    }
    await written;
    assert.deepEqual([seen.length, new Set(seen).size], [150, 150]);
  });

  it('forget old deletions, and give the whole set to a reader that missed them', async () => {
    const { shared } = await rig.open();
    await shared.write([['kept', bytes('1')]]);
    const { version } = await shared.changes(0);
    await shared.write(Array.from({ length: 3000 }, (_, n) => [`${n}`, undefined]));
    const { complete, rows } = await shared.changes(version);
    assert.deepEqual([complete, rows], [true, [['kept', bytes('1')]]]);
    assert.equal((await rig.sql('select from reflexmq.shared where value is null')).length, 1000);
  });

  it('are not held up by a writer that stopped in the middle of a write', async () => {
    const { shared } = await rig.open();
    await rig.stall(`select reflexmq.write_shared($1, 1, '{half}', '{x}')`, ['stopped']);
    await shared.write([['whole', bytes('1')]]);
    assert.deepEqual((await shared.changes(0)).rows, [['whole', bytes('1')]]);
  });
});
