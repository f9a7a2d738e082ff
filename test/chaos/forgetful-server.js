// A server with a planted bug: its journal confirms every commit, but leaves out the envelopes and their pages.
import { parseArgs } from 'node:util';
import { createServer } from 'reflexmq/server';
import { openLmdb } from '../../dist/server/store/lmdb.js';

const text = { type: 'string' };
const options = { config: text, data: text, port: text, name: text, role: text };
const { config, data, port } = parseArgs({ options, allowPositionals: true }).values;

const journal = openLmdb(data);
const commit = journal.commit.bind(journal);
const isKept = ({ table }) => table !== 'envelopes' && table !== 'pages' && table !== 'runs';
journal.commit = (batch, epoch) => commit(batch.filter(isKept), epoch);

const server = await createServer({ config, data, port: Number(port), journal });
console.log(JSON.stringify({ msg: 'listening', url: server.url }));
