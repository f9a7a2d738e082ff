// What the clients, the servers and the checker of a mixed run agree on.

/** Every receiver declares all four. Mail under the quota goes to 'worker' by name, which keeps it in one partition. */
export const events = {
  run: { pulled: false, limited: false },
  get: { pulled: true, limited: false },
  'limited-run': { pulled: false, limited: true },
  'limited-get': { pulled: true, limited: true },
};

export const quota = { match: { service: 'worker', event: 'limited-*' }, concurrency: 6, capacity: 100 };

/** Each event's `timeoutMs`: the least that allows prefetch. */
export const TIMEOUT_MS = 1000;
