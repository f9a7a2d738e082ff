import assert from 'node:assert/strict';
import { Arrivals, gate, range } from './rig.js';

/**
 * Two workers for each name, and three jobs under one `orderKey`. The first job of each name runs until `finish()`,
 * which then checks that every job has started once, in order, and has its result.
 */
export async function startLongJobs(rig, shop, names, servers) {
  const go = gate();
  const starts = new Arrivals();
  const ids = [];
  for (const name of names) {
    const job = {
      async handler(n, { attempt, signal }) {
        starts.push({ name, n, attempt });
        await go;
        signal.throwIfAborted();
        return n;
      },
    };
    const events = { job, quick: { handler: (n) => n } };
    for (const list of servers) await rig.connect({ name, events, servers: list });
    for (const n of range(3)) ids.push((await shop.submit(name, 'job', n, { orderKey: 'one' })).id);
  }
  await starts.take(names.length);
  return async function finish() {
    go.resolve();
    const results = await Promise.all(ids.map((id) => shop.result(id)));
    assert.deepEqual(
      results,
      names.flatMap(() => range(3)),
    );
    for (const name of names) {
      assert.deepEqual(
        starts.all.filter((start) => start.name === name),
        range(3).map((n) => ({ name, n, attempt: 1 })),
      );
    }
  };
}
