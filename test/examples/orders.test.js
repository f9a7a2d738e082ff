import assert from 'node:assert/strict';
import { useExample } from './support.js';

describe('the orders example', () => {
  const example = useExample('orders');

  it('ships, retries, dead-letters and redrives as its README says', async () => {
    const server = await example.serve('serve');
    assert.match(
      (await example.run('shop.js')).split('\n').sort().join('\n'),
      /^A is paid\nB is paid\nC failed: .*declined.*\nD failed: .*bank is down.*$/,
    );
    for (const line of [/^charged B at attempt 3/, /^shipped A/, /^shipped B/]) await server.printed(line);

    const letters = await example.run('dead-letters.js\n');
    assert.match(letters, /'C'\W+1 .*declined/);
    assert.match(letters, /'D'\W+3 .*bank is down/);

    await example.run('touch');
    assert.equal(await example.run('dead-letters.js D'), 'redriven: 1');
    await server.printed(/^shipped D/);
    assert.deepEqual(server.logs.flatMap(({ msg }) => /^shipped (\w)/.exec(msg)?.[1] ?? []).sort(), ['A', 'B', 'D']);
    assert.deepEqual(example.untried(), []);
  });
});
