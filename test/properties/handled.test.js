import assert from 'node:assert/strict';
import fc from 'fast-check';
import { Handled, Origin } from '../../dist/sdk/inbox/handled.js';

/** Close together, and at the edges of pages and sheets. */
const seq = fc
  .tuple(fc.constantFrom(0, 1020, 32_764, 70_000, 2 ** 40 - 4), fc.nat(11))
  .map(([start, offset]) => start + offset);
const step = fc.record({ sender: fc.constantFrom('a', 'b'), route: fc.nat(1), seq, stored: fc.boolean() });

describe('the ids that a client has handled', () => {
  const originsOn = (handled) =>
    Object.fromEntries(['a', 'b'].map((sender) => [sender, [0, 1].map(() => new Origin(sender, handled))]));

  it('are those that were added by any route, and after a restart include the stored ones', () => {
    const agrees = (steps, isDurable) => {
      const [handled, restarted] = [new Handled(), new Handled()];
      const disk = new Map();
      if (isDurable) handled.durable = { keepHandled: (key, bits) => disk.set(key, bits.slice()) };
      const origins = originsOn(handled);
      const added = new Map();
      for (const { sender, route, seq, stored } of steps) {
        assert.equal(origins[sender][route].has(seq), added.has(`${sender}.${seq}`));
        if (added.has(`${sender}.${seq}`)) continue;
        origins[sender][route].add(seq, stored);
        added.set(`${sender}.${seq}`, stored && isDurable);
      }
      restarted.recover([...disk]);
      for (const [id, isOnDisk] of added) {
        const has = (ids) => Origin.of(id, ids).origin.has(Origin.of(id, ids).seq);
        assert.ok(has(handled) && (has(restarted) || !isOnDisk), id);
      }
    };
    fc.assert(fc.property(fc.array(step, { maxLength: 200, size: 'max' }), fc.boolean(), agrees), { seed: 9100 });
  });

  it('keep those of a sender that goes on while very many others pass, and drop old pages from the disk', () => {
    const handled = new Handled();
    const dropped = [];
    handled.durable = { keepHandled: (key, bits) => bits ?? dropped.push(key) };
    const steady = new Origin('steady', handled);
    for (let n = 0; n < 70_000; n++) {
      if (n % 10_000 === 0) steady.add((n / 10_000) * 1024, false);
      new Origin(`other${n}`, handled).add(1, true);
    }
    assert.deepEqual([steady.has(0), new Origin('other0', handled).has(1), dropped[0]], [true, false, 'other0.0']);
    assert.ok(new Origin('other6000', handled).has(1));
  });
});
