// Draws the features of one message. Each is drawn by itself, so that every combination comes up.
import { events } from './cast.js';

const ORDER_KEYS = 24;
const STICKY_KEYS = 2;
/** A lost session refuses its key, so the keys change after this many messages. */
const STICKY_SPAN = 400;
const everyone = { type: 'receiver' };

/** `options` are those of the call. `behaviour` is for the handler, and `clearAfterMs` counts from the confirmation. */
export function drawMail({ random, between, pick }, process, n) {
  const sometimes = (share, make) => (random() < share ? make() : undefined);
  const ms = (low, high) => Math.round(between(low, high));
  const verb = pick(['send', 'send', 'send', 'send', 'send', 'broadcast', 'submit', 'request']);
  const event = random() < 0.6 ? 'run' : pick(Object.keys(events));
  const to = events[event].limited ? 'worker' : pick(['worker', 'ledger', everyone]);
  const copies = verb === 'send' ? sometimes(0.3, () => pick([2, 3])) : undefined;
  const isSingle = verb !== 'broadcast' && copies === undefined;
  const options = {
    copies,
    priority: sometimes(0.1, () => pick([1, 9])),
    delayMs: sometimes(0.2, () => ms(10, 1500)),
    orderKey: sometimes(0.15, () => `key-${Math.floor(between(0, ORDER_KEYS))}`),
    sticky: sometimes(isSingle ? 0.15 : 0, () => `${process}-${Math.floor(n / STICKY_SPAN + between(0, STICKY_KEYS))}`),
    ...(verb === 'request' ? { timeoutMs: ms(100, 5000) } : { ttlMs: sometimes(0.25, () => ms(20, 3000)) }),
    until: sometimes(verb === 'send' || verb === 'broadcast' ? 0.15 : 0, () => pick(['delivered', 'processed'])),
  };
  const behaviour =
    sometimes(0.003, () => 'late') ??
    sometimes(0.12, () => pick(['flaky', 'failing', 'fatal'])) ??
    pick(['quick', 'slow']);
  return { verb, to, event, options, behaviour, clearAfterMs: sometimes(0.15, () => pick([0, ms(0, 400)])) };
}
