// Builds with source maps and runs mocha with these arguments: once, or with --watch after every save.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import { sep } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { watch } from 'chokidar';

const BUILT = ['sdk', 'server', 'reflexes', 'scripts', 'package.json', 'tsconfig.json'];
const READ_BY_TESTS = ['test', 'config', 'docs'];

const args = process.argv.slice(2);
// In the environment, so that the servers and commands that tests start have it too.
const env = { ...process.env, NODE_OPTIONS: `--enable-source-maps ${process.env.NODE_OPTIONS ?? ''}` };

let [outdated, saves, quitting] = [true, 0, false];
let mocha;
let runs;

const node = (words, options) => spawn(process.execPath, words, { stdio: 'inherit', ...options });
const succeeds = async (child) => (await once(child, 'exit'))[0] === 0;

/** Resolves to whether the tests passed. It gives way as soon as there is a later save. */
async function run(save) {
  const superseded = () => quitting || save !== saves;
  if (outdated && !superseded()) {
    outdated = false;
    if (!(await succeeds(node(['scripts/build.js', '--source-maps'])))) {
      outdated = true;
      console.error('The build failed, so no tests were run.');
      return false;
    }
  }
  if (superseded()) return false;
  const flags = ['--no-parallel', '--no-forbid-only', ...args.filter((arg) => arg !== '--watch')];
  mocha = node(['node_modules/mocha/bin/mocha.js', ...flags], { env });
  return succeeds(mocha);
}

/** SIGINT lets the tests end their own processes. Code that is stuck in a loop never acts on it. */
function stopTests(child = mocha) {
  if (child?.kill('SIGINT')) setTimeout(() => child.kill('SIGKILL'), 3000).unref();
}

function runAgain(reason) {
  const save = ++saves;
  stopTests();
  // An editor or a checkout writes several files at once.
  runs = Promise.all([runs, sleep(100)]).then(async () => {
    if (save !== saves) return;
    console.log(`\n${reason}`);
    await run(save);
    if (save === saves && !quitting) console.log('Waiting for a save. Ctrl-C ends.');
  });
}

for (const signal of ['SIGINT', 'SIGTERM'])
  process.on(signal, () => {
    quitting = true;
    stopTests();
    void Promise.resolve(runs).then(() => process.exit(128 + constants.signals[signal]));
  });

if (args.includes('--watch')) {
  watch([...BUILT, ...READ_BY_TESTS], { ignoreInitial: true, ignored: /node_modules|\.sw.$|~$/ })
    .on('ready', () => runAgain('Building.'))
    .on('all', (_, path) => {
      outdated ||= BUILT.includes(path.split(sep)[0]);
      runAgain(`${path} changed.`);
    });
} else {
  runs = run(saves);
  process.exitCode = (await runs) ? 0 : 1;
}
