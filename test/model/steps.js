// What a run of the model test may do. `pick` is taken modulo however many there are to pick from.
import fc from 'fast-check';

const of = fc.constantFrom;
const pick = fc.nat(999);
const rarely = (arbitrary, odds = 4) => fc.oneof({ weight: odds, arbitrary: fc.constant(undefined) }, arbitrary);

/** The kinds of body that a schema accepts. */
const schema = of(undefined, undefined, [0, 1], [1, 2]);
const event = fc.record({ pull: of(false, false, false, true), concurrency: of(1, 1, 2, 3), schema });
const traits = fc.record({
  priority: of(0, 0, 1, 2),
  type: of('crew', 'crew', 'crew', 'other'),
  active: of(true, true, true, true, true, false),
  maxSessions: of(undefined, 1, 2),
  job: event,
  note: rarely(event, 1),
});
const worker = fc.record({ name: of('ann', 'bob'), traits });

const quota = fc.record({
  match: of({}, { service: 'ann' }, { service: 'bob' }, { event: 'job' }, { service: 'ann', event: 'note' }),
  concurrency: of(undefined, 1, 2, 5),
  capacity: of(undefined, undefined, 3, 12),
});
const quotas = fc.array(quota, { maxLength: 2 });

const mail = fc.record({
  sender: of('s', 's', 't'),
  to: fc.oneof({ weight: 5, arbitrary: of({ type: 'crew' }, { name: 'ann' }, { name: 'bob' }, { name: '*' }) }, pick),
  event: of('job', 'job', 'job', 'note'),
  delivery: of('transient', 'transient', 'guaranteed', 'persistent'),
  copies: of(1, 1, 1, 1, 2, 3, 'all'),
  priority: of(0, 0, 0, 5),
  kind: of(1, 0, 2),
  orderKey: rarely(of('k', 'l')),
  sticky: rarely(of('x', 'y', 'z')),
  /** For the hooks: whom `choose` names, and which third of the workers `onDeliver` skips. */
  choice: rarely(pick, 1),
  skips: rarely(of(0, 1, 2), 2),
  times: of(1, 1, 1, 2, 5),
});

const actions = {
  send: [14, { mail }],
  ack: [10, { pick }],
  ackAll: [1, {}],
  nack: [3, { pick, retryable: of(true, true, false) }],
  get: [6, { pick, by: of('any', 'any', 'kind', 'event', 'sender', 'id'), value: pick }],
  answer: [8, { pick }],
  clear: [1, { pick }],
  join: [1, { worker }],
  leave: [2, { pick, how: of('link', 'link', 'warm', 'failure') }],
  beginClosing: [1, { pick }],
  comeBack: [2, { pick, isSameProcess: of(true, false) }],
  endGrace: [1, { pick }],
  pause: [1, { pick }],
  resume: [2, { pick }],
  redeclare: [2, { pick, traits, keepsSchemas: of(true, false) }],
  prefetch: [1, { pick, count: of(0, 2, 4) }],
  setQuotas: [1, { quotas }],
  endSession: [1, { key: of('x', 'y', 'z') }],
  evictBodies: [1, {}],
};

/** With `hurries`, the next step comes in the same task, before the dispatcher has run. */
const step = fc.oneof(
  ...Object.entries(actions).map(([is, [weight, fields]]) => ({
    weight,
    arbitrary: fc.record({ is: fc.constant(is), ...fields, hurries: of(false, false, true) }),
  })),
);

export function scenario(workers) {
  const hook = of('none', 'none', 'sync', 'async');
  return fc.record({
    steps: fc.array(step, { maxLength: 120, size: 'max' }),
    workers: fc.array(worker, { minLength: workers, maxLength: workers }),
    // Some faults only show in a run that does without most of what can happen.
    omitted: fc.subarray([
      'join',
      'leave',
      'beginClosing',
      'pause',
      'redeclare',
      'prefetch',
      'setQuotas',
      'ackAll',
      'evictBodies',
    ]),
    quotas,
    choose: hook,
    onDeliver: hook,
  });
}
