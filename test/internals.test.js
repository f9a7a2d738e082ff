// What the project uses of others beyond their documented interface. A failure here means that the inside has changed.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';

const manifestOf = (folder) => JSON.parse(readFileSync(new URL(`../${folder}/package.json`, import.meta.url)));

describe('the inside of a library', () => {
  const reviewed = [
    ['ajv', '8.21.0', 'server/schema rewrites its keywords'],
    ['lmdb', '3.5.9', 'sdk/platform/lmdb/verify.ts reads its pages'],
  ];
  for (const [name, version, use] of reviewed) {
    it(`is that of ${name} ${version} and no other, since ${use}`, () => {
      assert.equal(manifestOf('.').dependencies[name], version);
      assert.equal(manifestOf(`node_modules/${name}`).version, version);
    });
  }
});

describe('the inside of Node', () => {
  it("has the pipe's switch for blocking, and its counts of bytes, that the log and the slow-reader check use", () => {
    const source = `
      const { _handle, _bytesDispatched } = process.stdout;
      console.log(typeof _handle.setBlocking, typeof _handle.writeQueueSize, typeof _bytesDispatched);`;
    const { stdout } = spawnSync(process.execPath, ['-e', source], { encoding: 'utf8' });
    assert.equal(stdout.trim(), 'function number number');
  });
});
