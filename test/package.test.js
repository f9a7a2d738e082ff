import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { cpSync, existsSync, readdirSync, readFileSync, symlinkSync, unlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { root, startProcess, temporaryFolder } from './support/processes.js';
import { needProgram } from './support/rig.js';

const CLIENT = `
  import { connect } from 'reflexmq';
  const service = await connect({ servers: process.argv[2] });
  console.log((await service.request('clock', 'now', {})).server);
  // Too costly for the server's own thread.
  const next = { items: { $ref: '#' } };
  await service.addEvent('deep', { schema: { allOf: [next, next] } });
  const body = JSON.parse('['.repeat(60) + ']'.repeat(60));
  await service.send({ id: service.id }, 'deep', body).catch((error) => {
    if (!error.message.includes('takes longer than')) throw error;
  });
  await service.close();
`;
// `npm test` would otherwise tell the npm below that this checkout is the project.
const env = {
  npm_config_local_prefix: undefined,
  npm_config_prefer_offline: 'true',
  npm_config_update_notifier: 'false',
};

async function run(cwd, command, ...args) {
  const { stdout } = await promisify(execFile)(command, args, { cwd, env: { ...process.env, ...env } }).catch((error) =>
    assert.fail(`${error.message}\n${error.stdout}`),
  );
  return stdout.trim();
}

describe('the package, installed outside the checkout', function () {
  this.timeout(600_000);
  let source;

  // A copy, because packing builds, and other tests are running this checkout's dist/.
  before(async function () {
    needProgram(this, 'git');
    source = temporaryFolder();
    const left = ['.git', 'node_modules', 'dist', 'data'];
    for (const name of readdirSync(root))
      if (!left.includes(name)) cpSync(join(root, name), join(source, name), { recursive: true });
    const git = (...args) => run(source, 'git', '-c', 'user.name=test', '-c', 'user.email=test@example.com', ...args);
    await git('init');
    await git('add', '.');
    await git('-c', 'commit.gpgsign=false', 'commit', '--message', 'Test');
  });

  const specs = {
    async 'from npm pack'(app) {
      symlinkSync(join(root, 'node_modules'), join(source, 'node_modules'), 'junction');
      await run(source, 'npm', 'pack', '--pack-destination', app).finally(() =>
        unlinkSync(join(source, 'node_modules')),
      );
      return `./${readdirSync(app).find((name) => name.endsWith('.tgz'))}`;
    },
    'from a git URL': () => `git+${pathToFileURL(source).href}`,
  };

  for (const [how, specOf] of Object.entries(specs)) {
    describe(how, () => {
      let app;

      before(async () => {
        app = temporaryFolder();
        writeFileSync(join(app, 'package.json'), '{ "private": true, "type": "module" }');
        await run(app, 'npm', 'install', '--allow-git=root', '--no-audit', '--no-fund', await specOf(app));
      });

      it('inits, serves, and is imported by a client', async () => {
        assert.ok(existsSync(join(app, 'node_modules/reflexmq/dist/browser/reflexmq.js')));
        await run(app, 'npx', '--no', 'reflexmq', 'init');
        const npx = startProcess('npx', ['--no', 'reflexmq', 'serve', '--port', '0'], { cwd: app, env });
        const { url, pid } = await npx.logged(({ msg }) => msg === 'listening', { timeoutMs: 60_000 });
        try {
          writeFileSync(join(app, 'client.js'), CLIENT);
          assert.equal(await run(app, process.execPath, 'client.js', url), 'main');
        } finally {
          // The shell that npx runs it in may not pass signals on.
          process.kill(pid, 'SIGTERM');
        }
        assert.equal((await npx.exited).code, 0);
      });

      if (how === 'from npm pack') {
        it('installs from no more than the Dockerfile has copied by then', async () => {
          const dockerfile = readFileSync(join(root, 'docs/examples/deploy/Dockerfile'), 'utf8');
          const [, files, install] = /^COPY (.*) \.\/\nRUN (.*?) &&/m.exec(dockerfile);
          const image = temporaryFolder();
          await run(app, 'sh', '-c', `cp ${files} '${image}' && cd '${image}' && ${install} --no-audit`);
          assert.match(await run(image, process.execPath, 'node_modules/.bin/reflexmq', '--help'), /serve/);
        });
      }

      it('has types that a strict project without the DOM compiles against', async () => {
        cpSync(join(root, 'test/consumer'), app, { recursive: true });
        await run(app, process.execPath, join(root, 'node_modules/typescript/bin/tsc'));
      });
    });
  }
});
