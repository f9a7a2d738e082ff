import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { needProgram } from '../support/rig.js';
import { useExample } from './support.js';

describe('the Python example', () => {
  before(function () {
    // The package is a library and no program, so this always skips aloud, or fails in CI.
    if (spawnSync('/usr/bin/python3', ['-c', 'import websockets']).status !== 0)
      needProgram(this, 'python3-websockets');
  });
  const example = useExample('python');

  it('answers Python and Node, refuses a bad body, and ends with its server', async () => {
    const server = await example.serve('serve');
    const service = example.start('words.py');
    await service.printed(/ready/);

    for (const caller of ['ask.py "the', 'ask.js'])
      assert.deepEqual(JSON.parse(await example.run(caller)), { words: 4 });
    assert.match(await example.run('ask.py ""', 1), /^INVALID_BODY: /);

    await server.kill();
    assert.equal((await service.exited).code, 1);
    assert.deepEqual(service.logs.slice(1), [{ msg: 'the server closed the connection' }]);
    assert.deepEqual(example.untried(), []);
  });
});
