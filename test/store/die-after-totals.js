// Loaded before a server, which is then killed as soon as a commit that changes the index of results is on disk.
import { CodedJournal } from '../../dist/server/store/coded.js';

const commit = Reflect.get(CodedJournal.prototype, 'commit');
CodedJournal.prototype.commit = async function (batch, epoch) {
  await commit.call(this, batch, epoch);
  if (batch.some(({ table }) => table === 'times' || table === 'totals')) process.kill(process.pid, 'SIGKILL');
};
