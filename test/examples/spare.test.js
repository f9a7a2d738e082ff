import assert from 'node:assert/strict';
import { useExample } from './support.js';

describe('the spare example', () => {
  const example = useExample('spare');

  it('moves to the spare and back, and misses no number', async () => {
    const [main] = await Promise.all([example.serve('--name main'), example.serve('--name spare')]);
    const receiver = example.start('receiver.js');
    example.start('sender.js');
    const numberVia = async (server, above) =>
      parseInt((await receiver.logged(({ msg }) => msg.endsWith(`via ${server}`) && parseInt(msg) > above)).msg);

    const first = await numberVia('main', 0);
    await main.kill();
    const moved = await numberVia('spare', first);
    await example.serve('--name main');
    const last = await numberVia('main', moved);

    for (let number = 1; number < last; number++) await receiver.printed(new RegExp(`^${number} via`));
    assert.deepEqual(example.untried(), []);
  });
});
