// What the sender and receiver processes share.
import { connect } from 'reflexmq';
import { openRecorder } from './history.js';

export const setup = JSON.parse(process.argv[2]);
export const record = openRecorder(setup.folder, setup.process);

process.on('disconnect', () => process.exit());

export async function join(options) {
  const outbox = setup.outbox && { directory: setup.outbox };
  const service = await connect({
    servers: setup.servers,
    key: setup.party,
    connectTimeoutMs: 120_000,
    outbox,
    ...options,
  });
  const note = (is) => record('state', { is, server: service.server.name });
  note('open');
  service.on('state', ({ is }) => {
    note(is);
    if (is === 'closed') throw new Error('The client closed, and nobody asked it to.');
  });
  service.on('error', ({ code, message }) => {
    // The history has each failure of a handler.
    if (code !== 'HANDLER_FAILED') console.error(`${code}: ${message}`);
  });
  return service;
}
