import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { tables } from '../../dist/server/store/journal.js';

export const put = (table, key, value) => ({ table, key, value: Buffer.from(value) });
export const storeFailed = (message = /./) => ({ name: 'ReflexError', code: 'STORE_FAILED', message });

/** A table as `[key, text]` pairs. */
export async function rowsOf(journal, table) {
  const rows = [];
  await journal.load(table, (key, value) => rows.push([key, Buffer.from(value).toString()]));
  return rows;
}

/**
 * What every journal promises. `createStore` is called before each test and gives a function that opens a journal,
 * each time on the same new store.
 */
export function journalContract(createStore) {
  let open, opened, journal, epoch, storeId;

  async function restart() {
    await journal.close();
    journal = open();
    ({ epoch } = await journal.acquire());
  }

  beforeEach(async () => {
    const openJournal = await createStore();
    opened = [];
    open = () => opened[opened.push(openJournal()) - 1];
    journal = open();
    ({ epoch, storeId } = await journal.acquire());
  });

  afterEach(() => Promise.all(opened.map((each) => each.close())));

  it('keeps its id and gives each owner a higher epoch', async () => {
    await journal.close();
    const next = await open().acquire();
    assert.ok(storeId.length > 0);
    assert.equal(next.storeId, storeId);
    assert.ok(next.epoch > epoch);
  });

  it('refuses a second owner and leaves the first one working', async () => {
    await assert.rejects(open().acquire(), storeFailed());
    await assert.rejects(open().acquire(), storeFailed());
    await journal.commit([put('lanes', 'a', '1')], epoch);
  });

  it('keeps tables apart across a restart', async () => {
    await journal.commit(
      tables.map((table) => put(table, 'key', table)),
      epoch,
    );
    await restart();
    for (const table of tables.filter((name) => name !== 'bodies')) {
      assert.deepEqual(await rowsOf(journal, table), [['key', table]]);
    }
    assert.equal(Buffer.from((await journal.readBodies(['key']))[0]).toString(), 'bodies');
  });

  it('loads keys in ASCII order', async () => {
    const keys = ['b', 'B', 'a/1', 'a', 'a b', '10', '9', '~', '_', '\x01', 'z'.repeat(256)];
    await journal.commit(
      keys.map((key) => put('storage', key, key)),
      epoch,
    );
    assert.deepEqual(
      await rowsOf(journal, 'storage'),
      keys.toSorted().map((key) => [key, key]),
    );
  });

  it('scans a range of one table, forwards and backwards', async () => {
    const rows = ['a', 'b', 'b/1', 'c', 'd'].map((key) => put('pages', key, key));
    await journal.commit([...rows, put('runs', 'b', 'x'), put('ids', 'c', 'x')], epoch);
    const scan = async (range) =>
      (await journal.scan('pages', { limit: 10, ...range })).map(
        ({ key, value }) => `${key}=${Buffer.from(value).toString()}`,
      );
    assert.deepEqual(await scan({ from: 'b', to: 'd' }), ['b=b', 'b/1=b/1', 'c=c']);
    assert.deepEqual(await scan({ from: 'b', to: 'd', reverse: true }), ['c=c', 'b/1=b/1', 'b=b']);
    assert.deepEqual(await scan({ from: '', to: '~', limit: 2 }), ['a=a', 'b=b']);
    assert.deepEqual(await scan({ from: '', to: '~', limit: 1, reverse: true }), ['d=d']);
    assert.deepEqual(await scan({ from: 'e', to: '~' }), []);
  });

  it('reads rows of one table by their keys', async () => {
    await journal.commit([put('results', 'a', '1'), put('results', 'b', '2'), put('totals', 'c', 'x')], epoch);
    assert.deepEqual(
      (await journal.read('results', ['b', 'c', 'a'])).map((value) => value && Buffer.from(value).toString()),
      ['2', undefined, '1'],
    );
  });

  it('applies a batch in order, and tells an empty value from a deletion', async () => {
    const remove = (key) => ({ table: 'lanes', key });
    await journal.commit([put('lanes', 'a', '1'), put('lanes', 'b', '1')], epoch);
    await journal.commit([], epoch);
    await journal.commit(
      [remove('none'), remove('a'), put('lanes', 'a', '2'), put('lanes', 'b', '2'), remove('b'), put('lanes', 'c', '')],
      epoch,
    );
    assert.deepEqual(await rowsOf(journal, 'lanes'), [
      ['a', '2'],
      ['c', ''],
    ]);
  });

  it("returns the caller's own copies of bodies, in the order asked for", async () => {
    const large = randomBytes(3_000_000);
    const small = new Uint8Array(large.buffer, 7, 100);
    await journal.commit([put('bodies', 'large', large), { table: 'bodies', key: 'small', value: small }], epoch);
    for (const body of await journal.readBodies(['small', 'large'])) body.fill(0);
    const bodies = await journal.readBodies(['small', 'none', 'large']);
    await journal.commit([put('bodies', 'large', 'x'), put('bodies', 'small', 'y')], epoch);
    await journal.readBodies(['large', 'small']);
    await journal.close();
    assert.deepEqual(
      bodies.map((body) => body && Buffer.from(body)),
      [Buffer.from(small), undefined, large],
    );
  });

  it('commits a batch of many thousand changes', async () => {
    await journal.commit(
      Array.from({ length: 20_000 }, (_, i) => put('envelopes', `${i}`, `${i}`)),
      epoch,
    );
    await restart();
    assert.equal((await rowsOf(journal, 'envelopes')).length, 20_000);
  });

  it('writes nothing for an earlier epoch', async () => {
    const stale = epoch;
    await journal.commit([put('lanes', 'a', 'kept')], epoch);
    await restart();
    await assert.rejects(journal.commit([{ table: 'lanes', key: 'a' }, put('lanes', 'b', 'x')], stale), storeFailed());
    await journal.commit([put('lanes', 'c', 'new')], epoch);
    assert.deepEqual(await rowsOf(journal, 'lanes'), [
      ['a', 'kept'],
      ['c', 'new'],
    ]);
  });

  it('has room', async () => {
    assert.ok((await journal.room()) > 0);
  });

  it('refuses work before it is acquired and after it is closed', async () => {
    await journal.close();
    for (const idle of [journal, open()]) {
      await assert.rejects(idle.commit([put('lanes', 'a', '1')], epoch), storeFailed());
      await assert.rejects(idle.readBodies(['a']), storeFailed());
      await assert.rejects(rowsOf(idle, 'lanes'), storeFailed());
    }
  });
}
