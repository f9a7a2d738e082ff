import { connect } from 'reflexmq';

function readDatabase() {
  throw new Error('100%d wrong');
}

const hostile = () =>
  Object.defineProperties(new Error(), { message: { get: readDatabase }, stack: { get: readDatabase } });
const ways = {
  error: readDatabase,
  getter() {
    throw hostile();
  },
  null: () => Promise.reject(null),
  thenable: () => new Proxy({}, { get: readDatabase }),
  listen() {
    service.on('error', () => console.log('heard'));
    throw new Error('quiet');
  },
};

const job = { retry: { attempts: 2, backoffMs: 1 }, handler: (way) => ways[way]() };
const service = await connect({ servers: process.argv[2], name: 'worker', events: { job } });
service.on('state', ({ is }) => console.log(`state ${is}`));
console.log('ready');
