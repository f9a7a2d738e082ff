// The other process in the store tests: node child.js ROLE DIRECTORY. It reports in JSON lines and waits to be killed.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { openDisk } from '../../dist/sdk/platform/node-disk.js';
import { openLmdb } from '../../dist/server/store/lmdb.js';
import { put } from './journal-contract.js';

const [role, directory] = process.argv.slice(2);
const report = (value) => console.log(JSON.stringify(value));
const refusal = ({ code, message }) => ({ code, message });
const journal = openLmdb(directory);

const roles = {
  async hold() {
    report(await journal.acquire().catch(refusal));
  },

  /** Each commit adds a body, drops an old one and writes its number in two tables. */
  async write() {
    const { epoch } = await journal.acquire();
    for (let n = 0; ; n++) {
      const batch = [put('lanes', 'last', `${n}`), put('bodies', `${n}`, Buffer.alloc(1 + ((n * 7919) % 50_000), n))];
      await journal.commit([...batch, { table: 'bodies', key: `${n - 20}` }, put('storage', 'last', `${n}`)], epoch);
      report(n);
    }
  },

  async outbox() {
    const disk = await openDisk(directory, true);
    const write = (key, bytes) => disk.write(new Map([[key, new Uint8Array(bytes)]]));
    const large = await write('large', 4_000_000).catch(refusal);
    await write('small', 1);
    report({ large });
  },

  async fill() {
    const { epoch } = await journal.acquire();
    const add = (n, bytes) =>
      journal.commit([put('envelopes', `${n}`, ''), put('bodies', `${n}`, Buffer.alloc(bytes, n))], epoch);
    let stored = 0;
    const refusals = [];
    while (refusals.length < 3)
      await add(stored, 128 * 1024).then(
        () => stored++,
        (error) => refusals.push(refusal(error)),
      );
    await journal.commit([{ table: 'bodies', key: '0' }], epoch);
    await journal.commit([put('lanes', 'after', 'yes')], epoch);
    // An unhandled rejection ends the process here.
    await nextTurn();
    report({ stored, refusals });
  },
};

process.stdin.on('end', () => process.exit()).resume();
await roles[role]();
