import { AsyncLocalStorage } from 'node:async_hooks';
import type { Headers } from '../../sdk/protocol/types.js';

/** Counts the reflexes that have sent a message in answer to a message, so that a loop among them ends. */
export const HOPS_HEADER = 'reflexmq-hops';
export const MAX_HOPS = 8;

const cause = new AsyncLocalStorage<number>();
/** Tracking slows every promise in the process, so it starts only once one reflex meets another's message. */
let tracking = false;

export function hopsOf(headers: Headers): number {
  const hops = headers[HOPS_HEADER];
  return typeof hops === 'number' && hops > 0 ? hops : 0;
}

/** False while a hook may simply be called, which spares the busiest one a closure for each call. */
export function needsCause(headers: Headers): boolean {
  return tracking || headers[HOPS_HEADER] !== undefined;
}

/** Runs `call` as caused by a message with these headers, through all that it awaits. */
export function causedBy<T>(headers: Headers, call: () => T): T {
  const hops = hopsOf(headers);
  tracking ||= hops > 0;
  return tracking ? cause.run(hops, call) : call();
}

export function currentHops(): number {
  return cause.getStore() ?? 0;
}
