// Runs the nightly report now, and follows it. With --cancel, it cancels the report once that is under way.
import { connect } from 'reflexmq';

const operator = await connect({ servers: 'ws://127.0.0.1:7600' });
const { id } = await operator.request('schedule', 'run', { name: 'nightly' });
console.log(`the report is job ${id}`);

function onProgress({ done, of }) {
  console.log(`${done} of ${of} stores`);
  if (process.argv.includes('--cancel')) operator.cancel(id).catch(console.error);
}

try {
  const { total } = await operator.result(id, { onProgress });
  console.log(`the total is ${total}`);
} catch (error) {
  console.log(`no report: ${error.code}`);
}
await operator.close();
