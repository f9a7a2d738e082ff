import assert from 'node:assert/strict';
import { backoffMs } from '../../dist/sdk/base/backoff.js';
import { Lru } from '../../dist/sdk/base/lru.js';
import { TimeSlice } from '../../dist/server/base/time-slice.js';

describe('a backoff', () => {
  it('doubles from its first wait up to its longest', () => {
    const waits = [0, 1, 2, 3, 5000].map((attempt) => backoffMs(attempt, 100, 500));
    assert.deepEqual(waits, [100, 200, 400, 500, 500]);
  });

  it('stays at 0 however many attempts have failed', () => assert.equal(backoffMs(5000, 0, 500), 0));
});

describe('a bounded cache', () => {
  it('drops the entry that has gone longest without being read or written', () => {
    const cache = new Lru(3);
    for (const key of 'abc') cache.set(key, 1);
    cache.get('a');
    cache.set('b', 2);
    cache.set('d', 3);
    assert.deepEqual([cache.size, ...['a', 'b', 'c', 'd'].map((key) => cache.get(key))], [3, 1, 2, undefined, 3]);
  });
});

describe('a time slice', () => {
  it('is shared by the tasks that wait for it together', async () => {
    const slice = new TimeSlice(5);
    let hadTime = 0;
    const useUp = async () => {
      await slice.next();
      if (!slice.isOver) hadTime++;
      while (!slice.isOver);
    };
    await Promise.all([useUp(), useUp(), useUp()]);
    assert.ok(hadTime <= 1, `${hadTime} tasks each had a slice`);
  });
});
