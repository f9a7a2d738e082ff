import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { blocksIn } from '../docs/manual.js';
import { freePort, usePostgres } from '../support/postgres.js';
import { cli, startProcess, temporaryFolder } from '../support/processes.js';
import { needProgram, useRig } from '../support/rig.js';

/** However the shell ends, its servers go with it. */
const PRELUDE = `trap 'kill -9 $(jobs -p) 2>/dev/null || true' EXIT`;

describe('docs/guides/cluster.md', () => {
  const postgres = usePostgres();
  const rig = useRig();

  it('has a walk-through that runs as written, but for its database and ports', async function () {
    needProgram(this, 'curl');
    const ports = await Promise.all([1, 2, 3].map(freePort));
    const script = blocksIn('sh')
      .filter(({ path }) => path === 'docs/guides/cluster.md')
      .map(({ code }) => code)
      .join('')
      .replace(/\b760([123])\b/g, (_, n) => ports[n - 1])
      .replace(/postgres:\/\/\S+/, await postgres.createDatabase());

    const cwd = temporaryFolder();
    writeFileSync(join(cwd, 'reflexmq'), `#!/bin/sh\nexec "${process.execPath}" "${cli}" "$@"\n`, { mode: 0o755 });
    const env = { PATH: cwd + delimiter + process.env.PATH, no_proxy: '127.0.0.1' };
    const shell = startProcess('bash', ['-ec', `${PRELUDE}\n${script}`], { cwd, env });
    rig.later(() => shell.stop());

    if ((await shell.exited).code !== 0) throw shell.failure('failed');
    const output = shell.logs.map(({ msg }) => msg).join('\n');
    assert.match(output, /^(ok\n){3}.*"amount": ?5.*mq2 is drained.*"amount": ?6/s);
    assert.equal(output.match(/"amount"/g).length, 2, output);
  });
});
