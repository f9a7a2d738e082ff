// A worker that the first message it takes kills.
import { connect } from 'reflexmq';

const handler = () => process.kill(process.pid, 'SIGKILL');
await connect({ servers: process.argv[2], name: 'worker', events: { job: { handler, retry: { attempts: 2 } } } });
