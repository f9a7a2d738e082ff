// What the sender and receiver processes share.
import { connect } from 'reflexmq';
import { openRecorder } from './history.js';

export const setup = JSON.parse(process.argv[2]);
export const record = openRecorder(setup.folder, setup.process);

process.on('disconnect', () => process.exit());

export async function join(options) {
  const service = await connect({ servers: setup.servers, key: setup.party, connectTimeoutMs: 120_000, ...options });
  let last = { is: 'open', server: service.server?.name };
  const note = (is) => record('state', (last = { is, server: service.server?.name }));
  note('open');
  service.on('state', ({ is }) => {
    note(is);
    if (is === 'closed') throw new Error('The client closed, and nobody asked it to.');
  });
  service.on('error', (error) => console.error(`${error.code}: ${error.message}`));
  // A client can return to the preferred server without ever leaving the 'open' state.
  setInterval(() => service.server?.name === last.server || note(last.is), 50);
  return service;
}
