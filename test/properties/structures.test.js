import assert from 'node:assert/strict';
import fc from 'fast-check';
import { MinTree } from '../../dist/server/base/min-tree.js';
import { SortedIndex } from '../../dist/server/base/sorted-index.js';
import { range } from '../support/rig.js';

const SEED = { seed: 7600 };

describe('a MinTree', () => {
  const value = fc.constantFrom(0, 0, 1, 2, Infinity);
  const step = fc.record({ is: fc.constantFrom('set', 'hide one', 'hide five', 'reveal'), at: fc.nat(99), value });

  it('finds what a look along its row would, past the runs that are hidden', () => {
    const agrees = (row, steps) => {
      const tree = new MinTree(row);
      const hidden = new Set();
      for (const { is, at, value } of steps) {
        const index = at % row.length;
        const from = is === 'hide five' ? index - (index % 5) : index;
        const to = Math.min(row.length, from + (is === 'hide five' ? 5 : 1));
        if (is === 'reveal') {
          tree.reveal();
          hidden.clear();
        } else if (hidden.has(index)) {
          continue;
        } else if (is === 'set') {
          tree.set(index, (row[index] = value));
        } else {
          tree.hide({ from, to });
          for (const n of range(to - from)) hidden.add(from + n);
        }
        const seen = row.map((one, n) => (hidden.has(n) ? Infinity : one));
        const lowest = Math.min(...seen);
        assert.equal(tree.lowest, lowest);
        if (lowest === Infinity) continue;
        for (const start of row.keys())
          assert.equal(tree.lowestFrom(start), [...seen, ...seen].indexOf(lowest, start) % row.length);
      }
    };
    const rows = fc.array(value, { minLength: 1, maxLength: 70, size: 'max' });
    fc.assert(fc.property(rows, fc.array(step, { maxLength: 40, size: 'max' }), agrees), SEED);
  });
});

describe('a SortedIndex', () => {
  const KEYS = 5;
  const item = fc.record({ key: fc.nat(KEYS - 1), order: fc.nat(200) });
  const wave = fc.record({
    added: fc.array(item, { maxLength: 900, size: 'max' }),
    deletedBelow: fc.nat(250),
  });

  it("gives each key's items in their order, and equals as they came, while pages fill and empty", () => {
    const agrees = (waves) => {
      const index = new SortedIndex(({ order }) => order);
      let model = [];
      for (const { added, deletedBelow } of waves) {
        for (const one of added) index.add(one.key, one);
        model.push(...added);
        const goes = ({ order }, n) => order < deletedBelow || n % 7 === 0;
        for (const one of model.filter(goes)) index.delete(one.key, one);
        model = model.filter((one, n) => !goes(one, n));
        index.delete(0, { key: 0, order: 100 });
        for (const key of range(KEYS + 1)) {
          const expected = model.filter((one) => one.key === key).sort((a, b) => a.order - b.order);
          const found = [];
          index.find(key, (one) => void found.push(one));
          assert.ok(found.length === expected.length && found.every((one, n) => one === expected[n]));
        }
      }
    };
    fc.assert(fc.property(fc.array(wave, { maxLength: 4, size: 'max' }), agrees), { ...SEED, numRuns: 30 });
  });
});
