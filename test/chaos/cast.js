// Who takes part in a run.
export const HEARTBEAT_MS = 200;
export const SILENCE_LIMIT_MS = 3 * HEARTBEAT_MS;

export const servers = [
  { name: 'main', role: 1 },
  { name: 'spare', role: 2 },
];

export const senders = [{ party: 'memory-sender' }, { party: 'disk-sender', diskOutbox: true }];

/** Each also takes the broadcast event, 'notice'. */
export const receivers = [
  { party: 'ledger', name: 'ledger', event: 'entry' },
  { party: 'worker-1', name: 'worker', event: 'job' },
  { party: 'worker-2', name: 'worker', event: 'job' },
];
