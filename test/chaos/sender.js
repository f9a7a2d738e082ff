// Sends guaranteed mail until as many messages are confirmed as its parent allows.
import { failureOf } from './history.js';
import { join, record, setup } from './member.js';
import { pace } from './pace.js';
import { seeded } from './plan.js';

const ORDER_KEYS = 16;
const LIMITED_SHARE = 0.3;

const random = seeded(setup.seed);
const service = await join();
let sent = 0;

/** Mail under a quota or `copies`. */
function nextLimitedMail() {
  const draw = random();
  if (draw < 0.3) return { to: 'worker', event: 'report' };
  if (draw < 0.6) return { to: draw < 0.45 ? 'render-pdf' : 'render-png', event: 'render' };
  return { to: { type: 'receiver' }, event: 'vote', copies: setup.copies };
}

function nextMail() {
  if (setup.clustered && random() < LIMITED_SHARE) return nextLimitedMail();
  const draw = random();
  if (draw < 0.5) return { to: 'ledger', event: 'entry' };
  if (draw < 0.85) return { to: 'worker', event: 'job' };
  if (draw < 0.95) return { to: 'worker', event: 'job', orderKey: `key-${Math.floor(random() * ORDER_KEYS)}` };
  return { event: 'notice' };
}

pace(async () => {
  const { to, event, ...options } = nextMail();
  const n = sent++;
  const body = { sender: setup.process, n };
  record('sent', { n, event, orderKey: options.orderKey });
  try {
    const { copies } = await (to
      ? service.send(to, event, body, options)
      : service.broadcast({ type: 'receiver' }, event, body));
    record('confirmed', to ? { n } : { n, copies });
    return true;
  } catch (error) {
    record('refused', { n, code: failureOf(error).code });
    return false;
  }
});
