import assert from 'node:assert/strict';
import { once } from 'node:events';
import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { cli, root, startProcess, temporaryFolder } from '../support/processes.js';

const PORTS = ['3000', '7600', '7601'];
// Offline, so that npx can run nothing but the command in the copy.
const env = { npm_config_local_prefix: undefined, npm_config_offline: 'true', npm_config_update_notifier: 'false' };

async function freePorts() {
  const holders = PORTS.map(() => createServer().listen(0, '127.0.0.1'));
  await Promise.all(holders.map((holder) => once(holder, 'listening')));
  const ports = Object.fromEntries(PORTS.map((port, index) => [port, holders[index].address().port]));
  await Promise.all(holders.map((holder) => once(holder.close(), 'close')));
  return ports;
}

export const withPorts = (text, ports) =>
  text.replace(new RegExp(`\\b(${PORTS.join('|')})\\b`, 'g'), (port) => ports[port]);

function copyWithPorts(name, { folder, ports }) {
  cpSync(join(root, 'docs/examples', name), folder, { recursive: true });
  for (const entry of readdirSync(folder, { recursive: true, withFileTypes: true })) {
    const path = join(entry.parentPath, entry.name);
    if (entry.isFile()) writeFileSync(path, withPorts(readFileSync(path, 'utf8'), ports));
  }
}

/** Stands in for `npm install`, which test/package.test.js covers. */
export function install(folder) {
  const modules = join(folder, 'node_modules');
  mkdirSync(join(modules, '.bin'), { recursive: true });
  symlinkSync(root, join(modules, 'reflexmq'));
  writeFileSync(join(modules, '.bin/reflexmq'), `#!/bin/sh\nexec node '${cli}' "$@"\n`, { mode: 0o755 });
  const { dependencies = {} } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
  for (const name of Object.keys(dependencies)) symlinkSync(join(root, 'node_modules', name), join(modules, name));
}

/** Gives the enclosing suite a copy of an example on free ports, in which the commands of its README can be run. */
export function useExample(name) {
  return useProject((example) => {
    copyWithPorts(name, example);
    install(example.folder);
    return readFileSync(join(example.folder, 'README.md'), 'utf8');
  });
}

/** Gives the enclosing suite an empty folder and free ports. `prepare` returns the README whose commands run there. */
export function useProject(prepare) {
  const stops = new Set();
  const stopAll = () => Promise.all([...stops].map((stop) => stop()));
  const stopAtExit = () => void stopAll();
  const started = new Set();
  let commands;

  const example = {
    /** Starts the one command of the README that contains `words`. */
    start(words, variables) {
      const matching = commands.filter((line) => `${line}\n`.includes(words));
      assert.equal(matching.length, 1, `commands of the README with ${words}`);
      started.add(matching[0]);
      const program = startProcess('sh', ['-c', `exec ${matching[0]}`], {
        cwd: example.folder,
        env: { ...env, ...variables },
      });
      stops.add(program.kill);
      return { ...program, printed: (pattern) => program.logged(({ msg }) => pattern.test(msg)) };
    },

    async run(words, expectedCode = 0) {
      const program = example.start(words);
      const { code } = await program.exited;
      if (code !== expectedCode) throw program.failure(`exited with ${code}`);
      return program.logs.map((entry) => entry.msg ?? JSON.stringify(entry)).join('\n');
    },

    /** npx does not pass signals on, so `kill` goes by the process id in the server's log. */
    async serve(words) {
      const npx = example.start(words);
      const { pid } = await npx.printed(/^listening$/);
      const kill = () => {
        if (stops.delete(kill) && npx.child.exitCode === null) process.kill(pid, 'SIGKILL');
        return npx.exited;
      };
      stops.add(kill);
      return { ...npx, kill };
    },

    /** The commands of the README that have not been run. */
    untried: () => commands.filter((line) => !started.has(line)),
  };

  before(async () => {
    example.ports = await freePorts();
    example.folder = temporaryFolder();
    const blocks = prepare(example).matchAll(/^```sh\n(.*?)\n```/gms);
    commands = [...blocks].flatMap(([, block]) => block.split('\n'));
    process.prependListener('exit', stopAtExit);
  });
  after(() => {
    process.off('exit', stopAtExit);
    return stopAll();
  });
  return example;
}
