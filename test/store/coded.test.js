import assert from 'node:assert/strict';
import { CodedJournal } from '../../dist/server/store/coded.js';
import { openLmdb } from '../../dist/server/store/lmdb.js';
import { temporaryFolder } from '../support/processes.js';
import { gate, range } from '../support/rig.js';

/** It leaves a row of one byte as it is. */
const codec = {
  name: 'reversed',
  encode: async (bytes) => (bytes.length > 1 ? Buffer.from(bytes).reverse() : undefined),
  decode: async (bytes) => Buffer.from(bytes).reverse(),
};
const body = (key, text) => ({ table: 'bodies', key, value: text && Buffer.from(text), holdsBodies: true });
const keys = range(50).map(String);

describe('a journal under a codec', () => {
  let data, inner, journal, epoch, scanned;
  const commit = (...batch) => journal.commit(batch, epoch);
  const isNeeded = () => {
    try {
      return Boolean(journal.check([]));
    } catch ({ message }) {
      return message.includes('needs the codec "reversed"');
    }
  };

  async function reopen() {
    await journal?.close();
    const lmdb = openLmdb(data);
    scanned = 0;
    const scan = (...args) => lmdb.scan(...args).then((rows) => ((scanned += rows.length), rows));
    journal = new CodedJournal((inner = { ...lmdb, scan, load: assert.fail }));
    ({ epoch } = await journal.acquire());
    journal.use([codec]);
  }

  beforeEach(async () => {
    data = temporaryFolder();
    await reopen();
    await commit(...keys.map((key) => body(key, `body ${key}`)));
  });
  afterEach(() => journal.close());

  it('knows without reading their codings that bodies need it, until the last has gone', async () => {
    await reopen();
    assert.equal(scanned, 0);
    await commit(body('0', 'again'), body('1', 'x'), body('never there'), ...keys.slice(2).map((key) => body(key)));
    await reopen();
    assert.deepEqual((await journal.readBodies(['0', '1'])).map(String), ['again', 'x']);
    assert.equal(isNeeded(), true);
    await commit(body('0'));
    assert.equal(isNeeded(), false);
    await reopen();
    assert.equal(isNeeded(), false);
  });

  for (const [state, value] of Object.entries({ missing: undefined, damaged: Buffer.from('[[') })) {
    it(`counts once if the counts are ${state}`, async () => {
      await inner.commit([{ table: 'totals', key: 'codings', value }], epoch);
      await reopen();
      assert.deepEqual([scanned, isNeeded()], [keys.length, true]);
      await commit({ table: 'pauses', key: 'any' });
      await reopen();
      assert.deepEqual([scanned, isNeeded()], [0, true]);
    });
  }

  it('loses only the row whose coding is damaged, and lets the codec go after the next start', async () => {
    await inner.commit([{ table: 'codings', key: 'bodies/0', value: Buffer.from('["rev') }], epoch);
    const [lost, kept] = await journal.readBodies(['0', '1']);
    assert.deepEqual([lost.reason, String(kept)], ['has a damaged row in "codings"', 'body 1']);
    await commit(...keys.map((key) => body(key)));
    await reopen();
    assert.equal(isNeeded(), false);
  });

  it('never decodes a row by the coding of the one that replaced it', async () => {
    const [{ read }, rewritten] = [inner, gate()];
    inner.read = (...args) => ((inner.read = read), rewritten.then(() => read(...args)));
    const reading = journal.readBodies(['0']);
    await commit(body('0', 'x'));
    rewritten.resolve();
    assert.deepEqual((await reading).map(String), ['x']);
  });
});
