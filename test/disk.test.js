import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { openDisk } from '../dist/sdk/platform/node-disk.js';
import { useProcesses } from './store/processes.js';

const bytes = (...values) => Uint8Array.from(values);
const failed = (message) => ({ name: 'ReflexError', code: 'OUTBOX_FAILED', message });

describe("the client's disk in Node", () => {
  const { start, path } = useProcesses();

  async function stored() {
    const disk = await openDisk(path(), false);
    return disk.entries().finally(() => disk.close());
  }

  it('creates nothing, and does not load lmdb, unless asked to', () => {
    const script = `
      import { openDisk } from '${new URL('../dist/sdk/platform/node-disk.js', import.meta.url).href}';
      const loaded = () => process.report.getReport().sharedObjects.some((name) => name.includes('lmdb'));
      console.log(await openDisk(process.argv[1], false), loaded());
      await openDisk(process.argv[2], true);
      console.log(loaded());`;
    const output = execFileSync(process.execPath, ['--input-type=module', '-e', script, path(), path('other')]);
    assert.equal(output.toString(), 'undefined false\ntrue\n');
    assert.equal(existsSync(path()), false);
  });

  it('keeps writes and deletions, and lists them in key order', async () => {
    const disk = await openDisk(path(), true);
    await disk.write(new Map(Object.entries({ é: bytes(1), b: bytes(2), a: bytes(3), '': bytes() })));
    await disk.write(new Map(Object.entries({ b: undefined, none: undefined, a: bytes(4) })));
    await disk.close();
    assert.deepEqual(await stored(), Object.entries({ '': bytes(), a: bytes(4), é: bytes(1) }));
  });

  it('applies overlapping writes in order, and finishes them before it closes', async () => {
    const disk = await openDisk(path(), true);
    const writes = Array.from({ length: 200 }, (_, i) => disk.write(new Map([['a', bytes(i)]])));
    await Promise.all([...writes, disk.close()]);
    assert.deepEqual(await stored(), [['a', bytes(199)]]);
  });

  it('has one owner, and outlives a full disk and kill -9', async () => {
    const owner = start('outbox', path(), { fileBlocks: 2048 });
    const { large } = await owner.next();
    assert.equal(large.code, 'OUTBOX_FAILED');
    assert.match(large.message, /disk is full/);
    await assert.rejects(openDisk(path(), false), failed(/in use by another client/));
    await owner.kill();
    assert.deepEqual(await stored(), [['small', bytes(0)]]);
  });

  it('refuses a second owner in this process, and all work once closed', async () => {
    const disk = await openDisk(path(), true);
    await assert.rejects(openDisk(path(), true), failed(/in use/));
    await disk.close();
    await disk.close();
    await assert.rejects(disk.write(new Map()), failed(/closed/));
    await assert.rejects(disk.destroy(), failed(/closed/));
    assert.deepEqual(await stored(), []);
  });

  it('refuses a damaged file, and a location that is not a directory', async () => {
    await (await openDisk(path(), true)).close();
    truncateSync(join(path(), 'outbox.mdb'));
    await assert.rejects(openDisk(path(), true), failed(/damaged/));
    await assert.rejects(openDisk(join(path(), 'outbox.mdb'), true), failed(/Cannot open the outbox/));
  });

  it('destroys its own files and no others', async () => {
    await (await openDisk(path(), true)).destroy();
    assert.equal(existsSync(path()), false);

    const disk = await openDisk(path(), true);
    await disk.write(new Map([['a', bytes(1)]]));
    writeFileSync(join(path(), 'notes'), '');
    await disk.destroy();
    assert.deepEqual(readdirSync(path()), ['notes']);
    assert.equal(await openDisk(path(), false), undefined);
  });
});
