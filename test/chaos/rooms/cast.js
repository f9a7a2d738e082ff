// What the clients, the servers and the checker of a run with rooms agree on.

/** It keeps so little that a member who is away for a moment must be told of a gap. The others keep everything. */
export const SHORT = 'short';
export const rooms = ['lobby', 'doc/1', 'doc/2', SHORT];

export const settings = [
  { match: SHORT, keep: { messages: 20 } },
  { match: '*', keep: { messages: 1e8, bytes: 2 ** 30 } },
];
