// Records each message before its handler returns, and so before it can be acknowledged.
import { setTimeout as sleep } from 'node:timers/promises';
import { now } from './history.js';
import { join, record, setup } from './member.js';

// Some handlers take a while, so that faults also find them running.
const SLOW_EVERY = 250;
const SLOW_MS = 20;

function handler({ sender, n }, { server, attempt }) {
  const start = { at: now(), sender, n, server, attempt };
  if (n % SLOW_EVERY !== 0) return record('handled', start);
  return sleep(SLOW_MS).then(() => record('handled', start));
}

const schema = {
  type: 'object',
  properties: { sender: { type: 'string' }, n: { type: 'integer' } },
  required: ['sender', 'n'],
};
// Crashes count as attempts, and no message here deserves to be a dead letter.
const event = { schema, handler, retry: { attempts: 1000, backoffMs: 10 } };

await join({
  name: setup.name,
  type: 'receiver',
  events: { [setup.event]: { ...event, concurrency: 16 }, notice: event },
});
