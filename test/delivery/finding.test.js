import assert from 'node:assert/strict';
import { useRig } from '../support/rig.js';

describe('finding', () => {
  const rig = useRig();

  it('a pattern reaches the same services whether they came before or after it was first used', async () => {
    const sender = await rig.connect();
    const long = 'abcdefghijkl';
    // More lengths than are indexed, and names that are shorter than some.
    const patterns = [...Array.from(long, (_, length) => `${long.slice(0, length)}*`), 'ab*l', 'abx*'];
    const names = new Set();
    const check = async () => {
      for (const pattern of patterns) {
        const expected = [...names].filter((name) => new RegExp(`^${pattern.replace('*', '.*')}$`).test(name));
        const listed = (await sender.services(pattern)).map(({ name }) => name);
        assert.deepEqual([listed.length, new Set(listed)], [expected.length, new Set(expected)], pattern);
        assert.equal(
          (await sender.broadcast(pattern, 'x', 0, { delivery: 'transient' })).copies,
          expected.length,
          pattern,
        );
      }
    };
    const join = (name) => names.add(name) && rig.receiver(name, 'x');
    const [first] = await Promise.all([long, 'ab', 'zz'].map(join));
    await check();
    await Promise.all(['abcdefghijk', 'abxl', 'a'].map(join));
    await check();
    names.delete(long);
    await first.close();
    await check();
  });

  it('get() and envelopes() take a message by its id from anywhere in the queue, and only from their own', async () => {
    await rig.server();
    const [box, other] = await Promise.all(['box', 'other'].map((name) => rig.connect({ name, events: { x: {} } })));
    const sent = await Promise.all([0, 1, 2].map((body) => other.send('box', 'x', body)));
    const { id } = sent[1];
    assert.deepEqual([await other.envelopes({ id }), await other.get({ id })], [[], undefined]);
    assert.equal(await box.get({ id, from: 'nobody' }), undefined);
    assert.deepEqual(
      (await box.envelopes({ id })).map((envelope) => envelope.id),
      [id],
    );
    assert.equal((await box.get({ id })).body, 1);
    assert.deepEqual([await box.envelopes({ id }), await box.get({ id })], [[], undefined]);
    const next = id.replace(/\d+$/, (seq) => `${+seq + 2}`);
    const waiting = box.get({ id: next }, { timeoutMs: 10_000 });
    await other.send('box', 'x', 3);
    assert.equal((await waiting).body, 3);
  });

  it('a schema that reads text is shown it, also beside a receiver whose schema does not', async () => {
    const sender = await rig.connect();
    await rig.receiver('loose', 'x', { schema: { type: 'object' } }, { type: 'both' });
    const cases = [
      [{ pattern: '^a' }, 'ab', 'b'],
      [{ format: 'email' }, 'a@example.com', 'a'],
      [{ minLength: 2 }, 'ab', 'a'],
      [{ maxLength: 1 }, 'a', 'ab'],
      [{ enum: ['a', ''] }, 'a', 'b'],
      [{ const: '' }, '', 'b'],
      [{ uniqueItems: true }, ['a', 'b'], ['a', 'a']],
    ];
    for (const [rule, good, bad] of cases) {
      const schema = { properties: { value: rule } };
      const strict = await rig.receiver('strict', 'x', { schema }, { type: 'both' });
      const copiesOf = async (value) => (await sender.broadcast({ type: 'both' }, 'x', { value })).copies;
      assert.deepEqual([await copiesOf(good), await copiesOf(bad)], [2, 1], JSON.stringify(rule));
      await strict.close();
    }
  });
});
