// Takes mail by handler and by get(), does as each body says, and records each run before it is answered.
import { setTimeout as sleep } from 'node:timers/promises';
import { failureOf, now } from '../history.js';
import { join, record, setup } from '../member.js';
import { diceOf } from '../plan.js';
import { events, TIMEOUT_MS } from './cast.js';

const CONCURRENCY = 8;
const GET_MS = 200;

const { random, between } = diceOf(setup.seed);
let runs = 0;

/** How long a run takes, and the error that it ends with. Chance has a part, so that a redrive can succeed. */
const behaviours = {
  quick: () => ({}),
  slow: () => ({ ms: between(1, 10) }),
  late: (attempt) => ({ ms: attempt === 1 || random() < 0.7 ? 1.2 * TIMEOUT_MS : 0 }),
  flaky: (attempt) => ({ error: attempt === 1 && new Error('flaky') }),
  failing: () => ({ ms: between(0, 5), error: random() < 0.8 && new Error('failing') }),
  fatal: () => ({ error: random() < 0.7 && Object.assign(new Error('fatal'), { retryable: false }) }),
};

/** The reply names the run. */
function handler({ sender, n, behaviour }, { id, attempt, signal, askedAt }) {
  const run = `${setup.process}/${runs++}`;
  record('started', { run, sender, n, id, attempt, askedAt });
  const { ms, error } = behaviours[behaviour](attempt);
  const end = () => {
    record(error ? 'threw' : 'handled', { run, aborted: signal?.aborted });
    if (error) throw error;
    return run;
  };
  return ms ? sleep(ms).then(end) : end();
}

async function pullOne(event) {
  const askedAt = now();
  const message = await service.get({ event }, { timeoutMs: GET_MS });
  if (message === undefined) return;
  const run = async () => handler(message.body, { ...message, askedAt });
  await run().then(
    (reply) => message.ack(reply),
    (error) => message.nack(error),
  );
}

async function pull(event) {
  // A get() or an answer may fail with its link, and then the message comes again.
  for (;;) await pullOne(event).catch((error) => sleep(10, failureOf(error)));
}

const settings = { timeoutMs: TIMEOUT_MS, retry: { attempts: 3, backoffMs: 20 } };
const declare = ([event, { pulled }]) => [
  event,
  pulled ? settings : { ...settings, handler, concurrency: CONCURRENCY },
];

const service = await join({
  name: setup.name,
  type: 'receiver',
  maxSessions: 4,
  sessionIdleMs: 200,
  events: Object.fromEntries(Object.entries(events).map(declare)),
});
record('joined', { service: service.id });
for (const [event, { pulled }] of Object.entries(events))
  if (pulled) for (let count = 0; count < CONCURRENCY / 2; count++) void pull(event);
