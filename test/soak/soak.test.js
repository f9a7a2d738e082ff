import assert from 'node:assert/strict';
import { upTo } from '../support/reflexes.js';
import { judge, measures } from './flatness.js';
import { runSoak } from './run.js';

describe('the soak', () => {
  it('finds the one message that a reflex has lost', async () => {
    const { counts, failures } = await runSoak({ seconds: 1, sampleCount: 3, plant: 'loss' });
    const others = failures.filter((failure) => !failure.endsWith('is not flat'));
    assert.match(others.join('\n'), /^1 confirmed and not accounted for: \S+$/);
    assert.ok(counts.handled > 0 && counts.dead > 0 && counts.waiting > 0, JSON.stringify(counts));
  });

  it('takes steady growth of any measure for a leak, and not a warm-up or a spike', () => {
    const level = Object.fromEntries(Object.keys(measures).map((name) => [name, 0]));
    for (const [name, { allowed }] of Object.entries(measures)) {
      const leaksOf = (curve) =>
        judge(upTo(45).map((n) => ({ ...level, [name]: curve(n) * allowed }))).flatMap((one) =>
          one.flat ? [] : one.name,
        );
      assert.deepEqual(
        leaksOf((n) => n / 10),
        [name],
      );
      assert.deepEqual(
        leaksOf((n) => (n === 44 ? 100 : Math.min(n, 15))),
        [],
      );
    }
  });
});
