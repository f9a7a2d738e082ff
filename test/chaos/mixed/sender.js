// Sends mail with features drawn at random, clears and redrives some of it, and records every answer.
import { setTimeout as sleep } from 'node:timers/promises';
import { failureOf } from '../history.js';
import { join, record, setup } from '../member.js';
import { pace } from '../pace.js';
import { diceOf } from '../plan.js';
import { letterOf } from './gather.js';
import { drawMail } from './mail.js';

const REDRIVE_SHARE = 0.3;

const dice = diceOf(setup.seed);
// Apart, so that the seed alone decides the mail.
const { random } = diceOf(-setup.seed);
const service = await join();
let sent = 0;
let asked = 0;

/** Makes a call about the message `id`, and resolves to its value, or to nothing if it fails. */
async function ask(call, id, make) {
  const k = asked++;
  record('asked', { k, call, id });
  const answer = await make().then(
    (value) => ({ value }),
    (error) => ({ error: failureOf(error) }),
  );
  record('answered', { k, ...answer });
  return answer.value;
}

async function redrive(id) {
  const list = async () => (await service.deadLetters({ id, bodies: true })).map(letterOf);
  const letters = await ask('deadLetters', id, list);
  if (letters?.length > 0) await ask('redrive', id, () => service.redrive({ id }));
}

async function clear(id, afterMs) {
  if (afterMs > 0) await sleep(afterMs);
  await ask('clear', id, () => service.clear(id));
}

/** Resolves to whether the call succeeded, which is recorded as `success`. */
async function send(n, { verb, to, event, options, behaviour, clearAfterMs }, success) {
  record('sent', { n, verb, to, event, behaviour, ...options });
  const call = service[verb](to, event, { sender: setup.process, n, behaviour }, options);
  if (options.ttlMs ?? options.timeoutMs) record('called', { n });
  try {
    const result = await call;
    record(success, verb === 'request' ? { n, reply: result } : { n, ...result });
    if (verb === 'submit') void ask('result', result.id, () => service.result(result.id));
    if (verb !== 'request' && clearAfterMs !== undefined) void clear(result.id, clearAfterMs);
    return true;
  } catch (error) {
    record('refused', { n, ...failureOf(error) });
    return false;
  }
}

service.on('undeliverable', ({ id, reason }) => {
  record('undeliverable', { id, reason });
  if (random() < REDRIVE_SHARE) void redrive(id);
});

pace(() => {
  for (;;) {
    const n = sent++;
    const mail = drawMail(dice, setup.process, n);
    if (mail.verb !== 'request' && mail.options.until === undefined) return send(n, mail, 'confirmed');
    // A call that waits for a receiver goes alongside, so that one which never ends does not stop the run.
    void send(n, mail, 'resolved');
  }
});
