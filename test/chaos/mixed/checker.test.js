import assert from 'node:assert/strict';
import { receivers } from '../cast.js';
import { quota } from './cast.js';
import { checkMixed } from './checker.js';

const STEP_MS = 10_000;
const id = 'id-0';
const by = (process, type, fields) => ({ process, party: process.split('.')[0], type, ...fields });
const sender = (type, fields) => by('sender.1', type, fields);
const about = { sender: 'sender.1', n: 0, id };

const sent = (fields) => sender('sent', { n: 0, verb: 'send', to: 'worker', event: 'run', ...fields });
const called = sender('called', { n: 0 });
const confirmed = sender('confirmed', { n: 0, id });
const mail = (fields) => [sent(fields), confirmed];
const resolved = (fields) => sender('resolved', { n: 0, ...fields });
const refused = (failure) => sender('refused', { n: 0, ...failure });
const notice = (reason) => sender('undeliverable', { id, reason });
const asked = (call) => sender('asked', { k: call, call, id });
const ask = (call, answer) => [asked(call), sender('answered', { k: call, ...answer })];
const clear = (value) => ask('clear', { value });

const expired = { code: 'TIMEOUT', outcome: 'refused' };
const vanished = { code: 'DISCONNECTED', outcome: 'unknown' };
const full = { code: 'CAPACITY_EXCEEDED', outcome: 'refused' };
const failed = { code: 'HANDLER_FAILED', outcome: 'unknown' };
const letter = (reason, fields) => ({ ...about, reason, attempts: 1, ...fields });
const audit = (fields) => by('rig', 'audit', { senders: ['sender.1'], places: quota, ...fields });
/** Comes last, since it has the audit. */
const dead = (reason, fields) => [notice(reason), audit({ letters: [letter(reason, fields)] })];
const redrive = (reason) => [
  notice(reason),
  ask('deadLetters', { value: [letter(reason)] }),
  ask('redrive', { value: 1 }),
];

/** A run that ends 1 ms after it starts, unless `end` says otherwise. */
function run(party = 'worker-1', { type = 'handled', ...end } = {}, start = {}) {
  const name = `${party}.1/${type}`;
  return [
    by(`${party}.1`, 'started', { run: name, ...about, ...start }),
    by(`${party}.1`, type, { run: name, afterMs: 1, ...end }),
  ];
}
const threw = run('worker-1', { type: 'threw' });
/** Strikes just after the record before it. */
const fault = (target) => by('rig', 'fault', { kind: 'kill', target, afterMs: 1 });
const runThenCrash = [run(), fault('main')];

/** Everything that the checker counts, without the zeros. Records are far apart, unless they have `afterMs`. */
function findings(story) {
  const joined = receivers.map(({ party }) => by(`${party}.1`, 'joined', { service: `id of ${party}` }));
  let at = 0;
  const records = [joined, audit(), story]
    .flat(Infinity)
    .map(({ afterMs = STEP_MS, ...record }) => ({ at: (at += afterMs), ...(record.kind && { until: at }), ...record }));
  const { ok, violations, overlaps } = checkMixed(records, { cast: { receivers } });
  const forbidden = Object.keys(violations).filter((rule) => violations[rule].length > 0);
  assert.equal(ok, forbidden.length === 0);
  return [...forbidden, ...Object.keys(overlaps).flatMap((one) => (overlaps[one] > 0 ? `allowed ${one}` : []))];
}

const two = { copies: 2 };
const broadcast = { verb: 'broadcast' };
const job = { verb: 'submit' };
const request = { verb: 'request' };
const processed = { until: 'processed' };
const reply = 'worker-1.1/handled';
const status = (state, error) => audit({ jobs: [{ id, state, error }] });

const passes = {
  'a message that is handled': [mail(), run()],
  'one that is cleared': [mail(), clear(true)],
  'one that is cleared between attempts': [mail(), threw, clear(true)],
  'one that is cleared too late': [mail(), run(), clear(false)],
  'a dead letter': [mail(), threw, dead(failed)],
  'a send that is refused': [sent(), refused(expired)],
  'an expired message that runs after a redrive': [sent({ ttlMs: 5 }), called, confirmed, redrive(expired), run()],
  'a delay that is kept': [mail({ delayMs: 2 * STEP_MS }), run()],
  'a get() that was called in time': [sent({ ttlMs: 5 }), called, confirmed, run('worker-1', {}, { askedAt: 0 })],
  'more copies than there are candidates': [mail({ copies: 3 }), run(), run('worker-2')],
  'one copy handled and one dead': [mail(two), run(), dead(expired)],
  'a held copy that goes on after the other is cleared': [mail(two), clear(true), run()],
  'copies that are not made after one dies undelivered': [mail({ ...two, ttlMs: 5 }), dead(expired, { attempts: 0 })],
  "a broadcast with one receiver's copy dead": [mail(broadcast), run(), dead(expired, { service: 'id of worker-2' })],
  'a send that waits until it is processed': [sent(processed), run(), resolved()],
  'one that leaves a full mailbox out': [
    sent({ ...broadcast, ...processed }),
    run(),
    resolved({ id, overflowed: 1 }),
    dead(full, { service: 'id of worker-2' }),
  ],
  'a request with its reply': [sent(request), run(), resolved({ reply })],
  'a request whose handler throws': [sent(request), threw, refused(failed)],
  'a job with its result': [mail(job), run(), ask('result', { value: reply }), status('done')],
  'a result that could not be read': [mail(job), run(), ask('result', { error: { code: 'STORE_FAILED' } })],
  'a job that is cleared': [mail(job), clear(true), status('failed', { code: 'CLEARED' })],
  'a call whose sender was killed': [sent(), audit({ senders: ['sender.2'] })],
};

const allows = {
  deadAndHandled: {
    'a dead letter that ran before a crash': [mail(), runThenCrash, dead(vanished)],
    'one that ran past its timeoutMs': [mail(), run('worker-1', { afterMs: 1200 }), dead(vanished)],
    'one that a crash brought back to life': [mail(), notice(vanished), fault('main'), run()],
  },
  clearedAndHandled: { 'a cleared message that ran before a crash': [mail(), runThenCrash, clear(true)] },
  clearInDoubt: { 'a clear() that failed aloud': [mail(), ask('clear', { error: vanished })] },
  repeated: { 'a second run after a crash': [mail(), runThenCrash, run('worker-2')] },
};

const catches = {
  lost: {
    'a confirmed message with no end': [mail()],
    'an unconfirmed one that was delivered': [sent(), threw, refused(vanished)],
    'a missing copy': [mail(two), run()],
    'two copies for one receiver': [mail(two), runThenCrash, run('worker-1', {}, { process: 'worker-1.2' })],
    'a missing copy beside one that was tried': [mail({ ...two, ttlMs: 5 }), dead(vanished)],
    'a receiver that a broadcast missed': [
      mail(broadcast),
      runThenCrash,
      dead(vanished, { service: 'id of worker-1' }),
    ],
    'a redriven message with no end': [mail(), redrive(expired)],
    'a clear() that was refused and withdrew it': [mail(), ask('clear', { error: expired })],
  },
  falseClear: { 'a clear() that said false and withdrew it': [mail(), clear(false)] },
  endedTwice: {
    'a dead letter that ran with no fault near': [mail(), run(), dead(vanished)],
    'one that ran near a fault of another receiver': [mail(), run(), fault('ledger'), dead(vanished)],
    'a second run with no fault near': [mail(), run(), run('worker-2')],
    'a copy too many': [mail({ ...two, to: {} }), run(), run('worker-2'), run('ledger')],
  },
  clearedNothing: {
    'a cleared message that ran with no fault near': [mail(), run(), clear(true)],
    'a cleared message that is a dead letter': [mail(), clear(true), dead(expired)],
    'a clear() that ended neither copy': [mail(two), clear(true), run(), run('worker-2')],
  },
  startedAfterClear: { 'a start after clear(), even near a fault': [mail(), clear(true), runThenCrash] },
  ranThoughRefused: {
    "a dead letter with the outcome 'refused' that ran": [mail(), runThenCrash, dead(expired)],
    'a refused send that ran': [sent(), refused(expired), run()],
  },
  falseSuccess: {
    "'processed' before any run": [sent(processed), resolved(), run()],
    "'processed' with a copy to go": [sent({ ...processed, ...two }), run(), resolved(), run('worker-2')],
    "'processed' when every mailbox was full": [
      sent({ ...broadcast, ...processed, to: 'ledger' }),
      resolved({ id, overflowed: 1 }),
      dead(full, { service: 'id of ledger' }),
    ],
    'a reply that no run gave': [sent(request), run('worker-2'), resolved({ reply })],
    'a result that no run gave': [mail(job), run('worker-2'), ask('result', { value: reply })],
    'a job that is done and never ran': [mail(job), clear(true), status('done')],
  },
  falseFailure: {
    'a job that was handled and has failed': [mail(job), run(), status('failed', vanished)],
    'an `undeliverable` of handled mail with no fault near': [mail(), notice(vanished), run()],
    'a job that is not found': [mail(job), run(), status(undefined, { code: 'NOT_FOUND' })],
    'CLEARED with no clear()': [sent(processed), refused({ code: 'CLEARED', outcome: 'refused' })],
    'a message that expired and was also cleared': [mail(), notice(expired), clear(true)],
  },
  falseHandlerFailed: {
    'a request that succeeded and failed': [sent(request), run(), refused(failed)],
    'a dead letter of a handler that never threw': [mail(), dead(failed)],
  },
  early: { 'a delay that fires early': [mail({ delayMs: 2 * STEP_MS + 20 }), run()] },
  startedExpired: {
    'a start after ttlMs': [sent({ ttlMs: 5 }), called, confirmed, run()],
    "a start after a request's timeoutMs": [sent({ ...request, timeoutMs: 5 }), called, refused(vanished), run()],
    'a start before the redrive': [sent({ ttlMs: 5 }), called, confirmed, threw, redrive(vanished), run()],
  },
  unanswered: {
    'a send that never resolves': [sent(processed), run()],
    'a result that never comes': [mail(job), run(), asked('result')],
  },
  untold: { 'a dead letter without `undeliverable`': [mail(), audit({ letters: [letter(expired)] })] },
  leftWaiting: { 'mail that still waits': [audit({ queues: [{ to: {}, event: 'run', waiting: 1 }] })] },
  quotaLeaked: {
    'a place that is not free': [audit({ places: { ...quota, capacity: quota.capacity - 1 } })],
    'a place too many': [audit({ places: { ...quota, concurrency: quota.concurrency + 1 } })],
  },
};

describe('the checker of mixed features', () => {
  for (const [name, story] of Object.entries(passes)) it(`passes ${name}`, () => assert.deepEqual(findings(story), []));

  for (const [overlap, stories] of Object.entries(allows))
    for (const [name, story] of Object.entries(stories))
      it(`allows and counts ${name}`, () => assert.deepEqual(findings(story), [`allowed ${overlap}`]));

  for (const [rule, stories] of Object.entries(catches))
    for (const [name, story] of Object.entries(stories))
      it(`catches ${name}`, () => assert.deepEqual(findings(story), [rule]));
});
