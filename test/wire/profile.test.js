import assert from 'node:assert/strict';
import fc from 'fast-check';
import { matchesProfile, matchesText, patternsOverlap } from '../../dist/sdk/protocol/profile.js';

const holds = (...property) => fc.assert(fc.property(...property), { seed: 7600, numRuns: 5000 });
const word = (...letters) => fc.string({ unit: fc.constantFrom(...letters), maxLength: 6 });
const pattern = word('a', 'b', '*');

describe('a profile', () => {
  const properties = { rooms: ['red', 'blue'], floor: 3, open: true, note: null };
  const screen = { id: '1', name: 'screen.1', type: 'screen', properties };
  const cases = [
    [{}, true],
    [{ name: 'screen.1', type: 'screen' }, true],
    [{ name: 'screen.1', type: 'till' }, false],
    [{ name: 'screen' }, false],
    [{ name: 'Screen.1' }, false],
    [{ name: 'scr*1' }, true],
    [{ name: 'scree..*' }, false],
    [{ user: '*' }, true],
    [{ user: 'a*' }, false],
    [{ properties: { rooms: 'red' } }, true],
    [{ properties: { rooms: 'bl*' } }, true],
    [{ properties: { rooms: ['blue', 'red'] } }, true],
    [{ properties: { rooms: ['red', 'green'] } }, false],
    [{ properties: { rooms: [] } }, false],
    [{ properties: { floor: 3, open: true, note: null } }, true],
    [{ properties: { floor: '3' } }, false],
    [{ properties: { missing: null } }, false],
    [{ properties: { constructor: '*' } }, false],
  ];
  for (const [profile, matches] of cases) {
    it(`${JSON.stringify(profile)} ${matches ? 'matches' : 'does not match'}`, () => {
      assert.equal(matchesProfile(profile, screen), matches);
    });
  }

  it('takes * for any text', () => {
    holds(pattern, word('a', 'b'), (wanted, text) => {
      assert.equal(matchesText(wanted, text), new RegExp(`^${wanted.replaceAll('*', '.*')}$`).test(text));
    });
  });

  it('overlaps another whenever some name matches both', () => {
    holds(pattern, pattern, word('a', 'b'), (a, b, name) => {
      if (matchesText(a, name) && matchesText(b, name)) assert.ok(patternsOverlap(a, b));
    });
    assert.equal(patternsOverlap('a*', 'b*'), false);
    assert.equal(patternsOverlap('*a', '*b'), false);
  });
});
