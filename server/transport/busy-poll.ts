// Waking a process costs more than routing a request. So after a request or a reply the server polls for a moment
// before it sleeps, for as long as that pays: where input takes longer to come, it tries ever more rarely.
import { availableParallelism } from 'node:os';
import { afterTurn } from '../base/turn.js';

const POLL_MS = 0.05;
const MAX_SKIPS = 1023;

let wanted = false;
/** When the polling is given up, or 0 if there is none. */
let until = 0;
let backoff = 0;
/** On one core, polling would only keep the peer from answering. */
let skips = availableParallelism() > 1 ? 0 : Infinity;

/** For a turn that writes what is likely to be answered at once. */
export function busyPoll(): void {
  if (!wanted) afterTurn(begin);
  wanted = true;
}

export function inputHasCome(): void {
  if (until !== 0) backoff >>= 1;
  until = 0;
}

function begin(): void {
  wanted = false;
  if (skips > 0) skips--;
  else if (until === 0) {
    until = performance.now() + POLL_MS;
    afterTurn(poll);
  }
}

/** While a task is due, Node looks at its sockets without sleeping. */
function poll(): void {
  if (until === 0) return;
  if (performance.now() < until) return afterTurn(poll);
  until = 0;
  skips = backoff = Math.min(2 * backoff + 1, MAX_SKIPS);
}
