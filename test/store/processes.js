import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

const script = fileURLToPath(new URL('child.js', import.meta.url));

/** Gives the tests of a suite new paths and processes that play a role of child.js, and removes both after each. */
export function useProcesses() {
  const children = [];
  let root;
  beforeEach(() => (root = mkdtempSync(join(tmpdir(), 'reflexmq-store-'))));
  afterEach(async () => {
    await Promise.all(children.splice(0).map((child) => child.kill()));
    rmSync(root, { recursive: true });
  });

  function start(role, directory, { fileBlocks = 'unlimited' } = {}) {
    const command = [process.execPath, script, role, directory];
    const child = spawn('sh', ['-c', `ulimit -f ${fileBlocks}; exec "$@"`, 'sh', ...command]);
    const closed = once(child, 'close');
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    let errors = '';
    child.stderr.on('data', (chunk) => (errors += chunk));
    const handle = {
      /** What the child reports next. */
      async next() {
        const { value, done } = await lines.next();
        if (done) throw new Error(`The child ended with ${(await closed).join(' ')}: ${errors}`);
        return JSON.parse(value);
      },
      kill: () => (child.kill('SIGKILL'), closed),
    };
    children.push(handle);
    return handle;
  }

  return { start, path: (name = 'data') => join(root, name) };
}
