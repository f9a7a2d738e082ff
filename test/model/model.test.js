// REFLEXMQ_MODEL=SEED,RUNS plays other scenarios than the fixed ones, and `random,RUNS` new ones each time.
import assert from 'node:assert/strict';
import { randomInt } from 'node:crypto';
import fc from 'fast-check';
import { play } from './run.js';
import { scenario } from './steps.js';

const [given, runs = 100] = (process.env.REFLEXMQ_MODEL ?? '21').split(',');
const seed = given === 'random' ? randomInt(2 ** 31) : Number(given);

describe('dispatch, against a model of the manual', function () {
  if (process.env.REFLEXMQ_MODEL) this.timeout(0);

  for (const [workers, share] of [
    [1, 0.5],
    [3, 1],
    [40, 0.25],
  ]) {
    it(`keeps its promises and its counts with ${workers} at work (seed ${seed})`, async () => {
      const numRuns = Math.ceil(runs * share);
      let deliveries = 0;
      const holds = async (one) => void (deliveries += await play(one));
      await fc.assert(fc.asyncProperty(scenario(workers), holds), { seed, numRuns, unbiased: true });
      assert.ok(deliveries > numRuns, `only ${deliveries} deliveries`);
    });
  }
});
