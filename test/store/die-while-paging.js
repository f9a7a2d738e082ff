// Loaded before a server, which is then killed once so many commits that move mail are on disk.
import { CodedJournal } from '../../dist/server/store/coded.js';

let left = Number(process.env.COMMITS);
const commit = Reflect.get(CodedJournal.prototype, 'commit');
CodedJournal.prototype.commit = async function (batch, epoch) {
  await commit.call(this, batch, epoch);
  if (batch.some(({ table }) => table === 'envelopes') && --left === 0) process.kill(process.pid, 'SIGKILL');
};
