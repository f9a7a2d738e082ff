// Runs the suites that were written for a lone server against clusters. Arguments narrow it to runs that contain them.
import { execFile } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { startPostgres } from '../../support/postgres.js';
import { root } from '../../support/processes.js';

const filesIn = (folder) =>
  readdirSync(join(root, 'test', folder))
    .filter((name) => name.endsWith('.test.js'))
    .map((name) => `test/${folder}/${name}`);

const mail = [
  // Those of paging count what one partition holds. Chaos pages mail in a cluster.
  ...['delivery', 'broker', 'gateway'].flatMap(filesIn).filter((file) => !file.includes('/paging')),
  // The rest stop servers or read their files, and test/cluster has its own of those.
  ...['log', 'keeping', 'access', 'reflexes', 'json-rpc'].map((name) => `test/rooms/${name}.test.js`),
  'test/services.test.js',
  'test/wire/json-rpc.test.js',
];
const policy = ['reflex', 'shipped', 'pools'].flatMap(filesIn);
// The rest count setups, log lines or processes, of which a second server has its own.
const policyOfMail = policy.filter((file) =>
  /(codec|forward|handover|identity|messages|observers|quotas|access-rules|balance|limit|scaling|stock)\./.test(file),
);

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { grep: { type: 'string', default: '' }, timeout: { type: 'string', default: '120000' } },
});
// `linked`: clients meet one server, and another owns all the mail. `alone`: one server is the whole cluster.
const runs = [
  ...[...mail, ...policyOfMail].map((file) => ['linked', file]),
  ...policy.map((file) => ['alone', file]),
].filter((run) => positionals.length === 0 || positionals.some((part) => run.join(':').includes(part)));

const postgres = await startPostgres({ settings: { fsync: 'off', max_connections: 400 } });

const total = { passed: 0, failed: 0 };

function mocha([layout, file]) {
  const flags = ['--no-package', '--exit', '--reporter=dot', `--timeout=${values.timeout}`, `--grep=${values.grep}`];
  const args = ['node_modules/mocha/bin/mocha.js', ...flags, '--require=./test/cluster/suites/hooks.js', file];
  const env = { ...process.env, REFLEXMQ_TEST_CLUSTER: layout, REFLEXMQ_TEST_POSTGRES: postgres.url };
  return new Promise((resolve) => {
    execFile(process.execPath, args, { cwd: root, env }, (error, stdout, stderr) => {
      const counts = stdout.match(/\d+ (passing.*|pending|failing)/g)?.join(', ');
      console.log(`${error ? 'FAIL' : 'ok  '} ${layout}:${file}  ${counts}`);
      if (error) console.log(stdout.slice(stdout.indexOf(' failing') + 8), stderr);
      const count = (word) => Number(new RegExp(`^ +(\\d+) ${word}`, 'm').exec(stdout)?.[1] ?? 0);
      total.passed += count('passing');
      // A run that crashes reports no failing test.
      if (error) total.failed += count('failing') || 1;
      resolve();
    });
  });
}

// Most of a test's time is waiting.
const worker = async () => {
  while (runs.length > 0) await mocha(runs.shift());
};
await Promise.all(Array.from({ length: 2 * availableParallelism() }, worker));
await postgres.stop({ immediate: true });
console.log(`${total.passed} passed, ${total.failed} failed`);
process.exitCode = total.failed > 0 || total.passed === 0 ? 1 : 0;
