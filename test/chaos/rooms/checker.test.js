import assert from 'node:assert/strict';
import { SHORT } from './cast.js';
import { checkRooms } from './checker.js';

const by = (process, fields) => ({ process, party: process.split('.')[0], ...fields });
const ALL = [1, 2, 3, 4];

/** Two senders take turns. One member sees it all, and the other what is given: numbers, or `{ gap }` and the like. */
function findings(shown, { room = 'lobby', more = [] } = {}) {
  const senderOf = (n) => `sender-${n % 2}.1`;
  const published = ALL.flatMap((n) =>
    ['sent', 'confirmed'].map((type) => by(senderOf(n), { type, n, room, position: `t.${n}` })),
  );
  const recordOf = ({ n, gap, at = gap ?? n }) => ({
    type: gap === undefined ? 'handled' : 'gap',
    position: `t.${at}`,
    sender: senderOf(n),
    n,
  });
  const member = (process, items) =>
    [{ type: 'joined', position: 't.0' }, ...items.map((n) => recordOf(typeof n === 'number' ? { n } : n))].map(
      (record) => by(process, { room, ...record }),
    );
  const { ok, violations } = checkRooms([...published, ...member('a.1', ALL), ...member('b.1', shown), ...more]);
  const counts = Object.entries(violations).flatMap(([rule, found]) =>
    found.length > 0 ? [[rule, found.length]] : [],
  );
  assert.equal(ok, counts.length === 0);
  return Object.fromEntries(counts);
}

describe('the checker of rooms', () => {
  it('passes members that have seen everything in order', () => assert.deepEqual(findings(ALL), {}));

  it('catches a gap at the start, in the middle and at the end', () => {
    assert.deepEqual(findings([2, 3, 4]), { silentGap: 1 });
    assert.deepEqual(findings([1, 4]), { silentGap: 2 });
    assert.deepEqual(findings([1, 2, 3]), { lost: 1 });
    assert.deepEqual(findings([]), { lost: 4 });
  });

  it('allows a gap only as far as it was told, and only where messages expire', () => {
    assert.deepEqual(findings([1, { gap: 3 }, 4], { room: SHORT }), {});
    assert.deepEqual(findings([1, { gap: 2 }, 4], { room: SHORT }), { silentGap: 1 });
    assert.deepEqual(findings([1, { gap: 3 }, 4]), { needlessGap: 1 });
  });

  it("catches a repeat, also by a member's next process", () => {
    assert.deepEqual(findings([1, 2, 2, 3, 4]), { repeated: 1 });
    const again = by('b.2', { type: 'handled', room: 'lobby', position: 't.4', sender: 'sender-0.1', n: 4 });
    assert.deepEqual(findings(ALL, { more: [again] }), { repeated: 1 });
  });

  it('catches a swapped order, also where the positions hide it', () => {
    assert.deepEqual(findings([1, 3, 2, 4]), { outOfOrder: 1 });
    assert.deepEqual(findings([1, { n: 3, at: 2 }, { n: 2, at: 3 }, 4]), { disagreed: 2 });
  });

  it('catches a message that was refused, or never sent', () => {
    const refused = (outcome) => [by('sender-0.1', { type: 'refused', n: 2, code: 'X', outcome })];
    assert.deepEqual(findings(ALL, { more: refused('refused') }), { neverSent: 1 });
    assert.deepEqual(findings(ALL, { more: refused('unknown') }), {});
    assert.deepEqual(findings([...ALL, 5]), { neverSent: 1 });
  });
});
