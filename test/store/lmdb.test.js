import assert from 'node:assert/strict';
import { existsSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { openEnvironment } from '../../dist/sdk/platform/lmdb/environment.js';
import { headerKey } from '../../dist/sdk/platform/lmdb/rows.js';
import { backupLmdb, openLmdb } from '../../dist/server/store/lmdb.js';
import { eventually } from '../support/rig.js';
import { journalContract, put, rowsOf, storeFailed } from './journal-contract.js';
import { useProcesses } from './processes.js';

describe('the embedded journal', () => {
  const { start, path } = useProcesses();
  const file = () => join(path(), 'journal.mdb');

  async function using(directory, action) {
    const journal = openLmdb(directory);
    const { epoch } = await journal.acquire();
    try {
      return await action?.(journal, epoch);
    } finally {
      await journal.close();
    }
  }

  /** Checks that the store of a `write` child ends on a whole commit, `confirmed` or later. */
  const assertWhole = (directory, confirmed) =>
    using(directory, async (journal) => {
      const [[, last]] = await rowsOf(journal, 'lanes');
      assert.ok(Number(last) >= confirmed);
      assert.deepEqual(await rowsOf(journal, 'storage'), [['last', last]]);
      const bodies = await journal.readBodies([last, `${last - 19}`, `${last - 20}`]);
      assert.deepEqual(
        bodies.map((body) => body?.[0]),
        [last % 256, (last - 19) % 256, undefined],
      );
    });

  describe('as a journal', () => journalContract(() => () => openLmdb(path())));

  it('creates nothing until acquired, and then a private directory', async () => {
    await openLmdb(path()).close();
    assert.equal(existsSync(path()), false);
    await using(path());
    assert.equal(statSync(path()).mode & 0o777, 0o700);
    assert.equal(statSync(file()).mode & 0o777, 0o600);
  });

  it('refuses a directory that another process holds, until that process is killed', async () => {
    const holder = start('hold', path());
    const { epoch } = await holder.next();
    await assert.rejects(
      using(path()),
      storeFailed(
        `The data directory ${path()} is in use by another server. Stop that one, or give this one its own with --data.`,
      ),
    );
    await holder.kill();
    assert.equal(await using(path(), (_, next) => next), epoch + 1);
  });

  it('still keeps other processes out after refusing its own', () =>
    using(path(), async () => {
      await assert.rejects(using(path()), storeFailed(/in use/));
      assert.match((await start('hold', path()).next()).message, /in use/);
    }));

  it('lets exactly one of several racing processes in', async () => {
    const results = await Promise.all(Array.from({ length: 6 }, () => start('hold', path()).next()));
    assert.equal(results.filter(({ epoch }) => epoch).length, 1);
    assert.equal(results.filter(({ message }) => message?.includes('in use')).length, 5);
  });

  it('keeps every confirmed commit, whole, through kill -9', async () => {
    const writer = start('write', path());
    while ((await writer.next()) < 300);
    await writer.kill();
    await assertWhole(path(), 300);
  });

  it('refuses commits that do not fit, and carries on', async () => {
    const writer = start('fill', path(), { fileBlocks: 4096 });
    const { stored, refusals } = await writer.next();
    await writer.kill();
    for (const { code, message } of refusals) {
      assert.equal(code, 'STORE_FAILED');
      assert.match(message, /disk is full/);
    }
    await using(path(), async (journal) => {
      assert.equal((await rowsOf(journal, 'envelopes')).length, stored);
      assert.deepEqual(await rowsOf(journal, 'lanes'), [['after', 'yes']]);
      assert.deepEqual(await journal.readBodies(['0', '1', `${stored}`]), [
        undefined,
        Buffer.alloc(128 * 1024, 1),
        undefined,
      ]);
    });
  });

  it('writes none of a batch that has a bad change', () =>
    using(path(), async (journal, epoch) => {
      for (const bad of [put('lanes', 'k'.repeat(5000), ''), { table: 'lanes', key: 'b', value: 'text' }]) {
        await assert.rejects(journal.commit([put('lanes', 'a', '1'), bad], epoch), storeFailed());
      }
      await journal.commit([], epoch);
      assert.deepEqual(await rowsOf(journal, 'lanes'), []);
    }));

  it('finishes a commit under way before it closes', async () => {
    const journal = openLmdb(path());
    const { epoch } = await journal.acquire();
    await Promise.all([journal.commit([put('lanes', 'a', '1')], epoch), journal.close()]);
    assert.deepEqual(await using(path(), (journal) => rowsOf(journal, 'lanes')), [['a', '1']]);
  });

  it('counts deleted rows as room', () =>
    using(path(), async (journal, epoch) => {
      const bytes = 64 * 1024 * 1024;
      await journal.commit([put('bodies', 'a', Buffer.alloc(bytes))], epoch);
      const before = await journal.room();
      await journal.commit([{ table: 'bodies', key: 'a' }], epoch);
      // Other programs use the disk too.
      assert.ok((await journal.room()) - before > bytes / 2);
    }));

  it('refuses a newer format, changing nothing', async () => {
    await using(path());
    const environment = await openEnvironment(file());
    await environment.put(headerKey, Buffer.from('{"format":3}'), 1);
    await environment.close();
    const before = readFileSync(file());
    await assert.rejects(using(path()), storeFailed(/format 3.*Upgrade/));
    assert.ok(readFileSync(file()).equals(before));
  });

  describe('on a damaged file', () => {
    const text = 'a large value '.repeat(1000);
    const rows = Array.from({ length: 2000 }, (_, i) => put('envelopes', `key-${i}`, 'x'.repeat(100)));
    const spoil = (bytes, what) =>
      Buffer.from(bytes.toString('latin1').replaceAll(what, `~${what.slice(1)}`), 'latin1');
    const damages = {
      emptied: (bytes) => bytes.subarray(0, 0),
      'cut inside its header': (bytes) => bytes.subarray(0, 100),
      'cut in half': (bytes) => bytes.subarray(0, bytes.length / 2),
      'overwritten at the start': (bytes) => bytes.fill(0, 0, 64),
      'zeroed in the middle': (bytes) => bytes.fill(0, bytes.length / 2, bytes.length / 2 + 32_768),
      'overwritten in the middle': (bytes) => bytes.fill('junk', bytes.length / 2, bytes.length / 2 + 32_768),
      // Byte 148 of each header is in the number of the last page.
      'that claims terabytes': (bytes) =>
        bytes.fill(4, 148, 149).fill(4, bytes.readUInt32LE(48) + 148, bytes.readUInt32LE(48) + 149),
      'changed in a key': (bytes) => spoil(bytes, 'ekey-1500'),
    };

    beforeEach(() =>
      using(path(), (journal, epoch) =>
        journal.commit([...rows, put('bodies', 'b', text), put('lanes', 'l', 'small value')], epoch),
      ),
    );

    for (const [name, damage] of Object.entries(damages)) {
      it(`refuses one ${name}, changing nothing`, async () => {
        const damaged = damage(readFileSync(file()));
        writeFileSync(file(), damaged);
        await assert.rejects(using(path()), storeFailed(/journal\.mdb: it is damaged.*restore a backup/));
        await assert.rejects(backupLmdb(path(), path('copy')), storeFailed());
        assert.deepEqual(readdirSync(path('copy')), []);
        assert.ok(readFileSync(file()).equals(damaged));
      });
    }

    describe('that is too large to check before it is opened', () => {
      const isDamaged = storeFailed(/journal\.mdb: it is damaged.*restore a backup/);
      const damage = (name) => writeFileSync(file(), damages[name](readFileSync(file())));
      const isUnchecked = () => existsSync(`${file()}-unchecked`);

      for (const name of ['cut in half', 'overwritten at the start', 'that claims terabytes']) {
        it(`still refuses one ${name} at once`, async () => {
          damage(name);
          await assert.rejects(openLmdb(path(), 1).acquire(), isDamaged);
        });
      }

      it('stops using it once the damage is found, and refuses it from then on', async () => {
        damage('changed in a key');
        const journal = openLmdb(path(), 1);
        const { epoch } = await journal.acquire();
        await eventually(() => journal.room().then(() => false, Boolean));
        await assert.rejects(journal.commit([put('lanes', 'l', 'new')], epoch), isDamaged);
        await journal.close();
        await assert.rejects(openLmdb(path(), 1).acquire(), isDamaged);
        await assert.rejects(openLmdb(path(), 1).acquire(), isDamaged);
      });

      it('finds nothing wrong with a sound one that is rewritten meanwhile', async () => {
        const many = (text) => Array.from({ length: 20_000 }, (_, i) => put('ids', `${i}`, text.repeat(1500)));
        await using(path(), (journal, epoch) => journal.commit(many('x'), epoch));
        const journal = openLmdb(path(), 1);
        const { epoch } = await journal.acquire();
        const last = many('y').filter(({ key }) => key.startsWith('99'));
        do await journal.commit(last, epoch);
        while (isUnchecked());
        await journal.close();
      });
    });

    it('refuses to load a table that has lost a row to its neighbour', async () => {
      writeFileSync(file(), readFileSync(file(), 'latin1').replaceAll('ekey-999', 'fkey-999'), 'latin1');
      await using(path(), (journal) => assert.rejects(rowsOf(journal, 'envelopes'), storeFailed(/"key-999" fails/)));
    });

    it('refuses to read a value that changed', async () => {
      writeFileSync(file(), spoil(spoil(readFileSync(file()), text), 'small value'));
      await using(path(), async (journal) => {
        assert.equal((await journal.readBodies(['b']))[0].reason, 'fails its checksum');
        assert.equal((await rowsOf(journal, 'envelopes')).length, rows.length);
        await assert.rejects(rowsOf(journal, 'lanes'), storeFailed(/fails its checksum/));
      });
    });
  });

  describe('backup', () => {
    it('copies a whole commit while another process writes', async () => {
      const writer = start('write', path());
      for (const confirmed of [50, 300, 600]) {
        while ((await writer.next()) < confirmed);
        await backupLmdb(path(), path(`copy-${confirmed}`));
        await assertWhole(path(`copy-${confirmed}`), confirmed);
      }
      await assert.rejects(using(path()), storeFailed(/in use/));
    });

    it('refuses a missing store and a target that holds files', async () => {
      await assert.rejects(backupLmdb(path(), path('copy')), storeFailed(/no such file/));
      assert.equal(existsSync(path()), false);
      await using(path());
      mkdirSync(path('copy'));
      writeFileSync(path('copy/notes'), '');
      await assert.rejects(backupLmdb(path(), path('copy')), storeFailed(/not empty/));
      assert.deepEqual(readdirSync(path('copy')), ['notes']);
    });
  });
});
