import assert from 'node:assert/strict';
import { setImmediate as nextTurn } from 'node:timers/promises';
import fc from 'fast-check';
import { useReflexRig } from '../support/reflexes.js';
import { errorsIn, range } from '../support/rig.js';

const CREW = 18;
const SEED = { seed: 9102, numRuns: 6, endOnFailure: true };

/** Every third answer comes in a later turn. */
const PRELUDE = `let calls = 0;
const maybeLater = (value) => (++calls % 3 ? value : new Promise((go) => setImmediate(go, value)));
const pick = (all) => all[(calls++ * 7) % (all.length + 1)];`;
const CHAINS = {
  'no reflex': '',
  'a choose hook': 'choose: (message, all) => pick(all)',
  'async hooks': 'choose: (message, all) => maybeLater(pick(all)), onDeliver: () => maybeLater()',
  'an async onDeliver and a quota': 'onDeliver: () => maybeLater(), quotas: [{ concurrency: 5 }]',
  'a choose hook and two quotas': `choose: (message, all) => maybeLater(pick(all)),
    quotas: [{ concurrency: 7 }, { match: { service: 'worker' }, concurrency: 5 }]`,
  'async rejections': `choose: (message, all) => pick(all),
    onDeliver: (message, { type }) => maybeLater(type === 'spy' ? { reject: 'no' } : undefined)`,
};

const letter = fc.record({
  copies: fc.constantFrom(1, 2, 3, CREW),
  orderKey: fc.constantFrom(undefined, undefined, undefined, 'key'),
  isSlow: fc.boolean(),
});
const round = fc.record({
  letters: fc.array(letter, { minLength: 40, maxLength: 40 }),
  failures: fc.uniqueArray(fc.nat(200), { maxLength: 60, size: 'max' }),
});

describe('messages of several copies', () => {
  const rig = useReflexRig();

  for (const [chain, hooks] of Object.entries(CHAINS)) {
    it(`each succeed at that many workers, and start in order unless one comes back, with ${chain}`, async () => {
      const server = await rig.serve({ steer: `${PRELUDE} return { ${hooks} };` });
      let started, succeeded, runs, failing;
      const hire = (worker) => {
        const handler = async ({ n, isSlow }) => {
          started[worker].push(n);
          const fails = failing.includes(runs++);
          if (isSlow) await nextTurn();
          if (fails) throw new Error('not now');
          succeeded[n].add(worker);
        };
        const settings = { handler, concurrency: 1 + (worker % 3), retry: { attempts: 100, backoffMs: 0 } };
        return rig.receiver('worker', 'job', settings);
      };
      const [sender] = await Promise.all([rig.connect(), ...range(CREW).map(hire)]);
      const hasSpies = hooks.includes('spy');
      if (hasSpies) await Promise.all(range(3).map(() => rig.receiver('worker', 'job', {}, { type: 'spy' })));

      async function post(letters, failures) {
        [started, succeeded] = [range(CREW).map(() => []), letters.map(() => new Set())];
        [runs, failing] = [0, failures];
        const send = ({ isSlow, ...options }, n) =>
          sender.send('worker', 'job', { n, isSlow }, { ...options, until: 'processed' });
        await Promise.all(letters.map(send));
        assert.deepEqual(
          succeeded.map(({ size }) => size),
          letters.map(({ copies }) => copies),
        );
      }

      const holds = async ({ letters, failures }) => {
        await post(letters, failures);
        // What a receiver is skipped for may come late to the next.
        if (hasSpies) return;
        await post(letters, []);
        for (const numbers of started) {
          const unkeyed = numbers.filter((n) => letters[n].orderKey === undefined);
          assert.deepEqual(
            unkeyed,
            unkeyed.toSorted((a, b) => a - b),
          );
        }
      };
      await fc.assert(fc.asyncProperty(round, holds), SEED);
      assert.deepEqual(errorsIn(server), []);
    });
  }
});
