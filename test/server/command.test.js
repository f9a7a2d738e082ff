import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { cli, root, startNode } from '../support/processes.js';
import { gate, refused, useRig } from '../support/rig.js';
import { useScratch } from '../support/scratch.js';

describe('the reflexmq command', () => {
  const rig = useRig();
  const { path, write } = useScratch();
  const health = ({ port }) => fetch(`http://127.0.0.1:${port}/healthz`, { headers: { connection: 'close' } });

  function start(...args) {
    const command = startNode(cli, args, { cwd: path() });
    rig.later(command.kill);
    return command;
  }

  async function run(...args) {
    const { exited, logs } = start(...args);
    return { code: (await exited).code, output: logs.map(({ msg }) => msg).join('\n') };
  }

  async function failsInOneLine(args, reason, expectedCode = 1) {
    const { code, output } = await run(...args);
    assert.match(output, /^reflexmq: .+$/);
    assert.match(output, reason);
    assert.equal(code, expectedCode);
  }

  it('explains itself', async () => {
    const [overview, serve, version] = await Promise.all([run('--help'), run('serve', '--help'), run('--version')]);
    for (const name of ['init', 'serve', 'check', 'new', 'backup', 'hash-password'])
      assert.match(overview.output, new RegExp(`^  ${name} `, 'm'));
    for (const flag of ['config', 'data', 'host', 'port', 'name', 'role'])
      assert.ok(serve.output.includes(`--${flag} `));
    assert.equal(version.output, JSON.parse(readFileSync(`${root}/package.json`, 'utf8')).version);
    assert.deepEqual([overview.code, serve.code, version.code], [0, 0, 0]);
  });

  it('writes a working example and serves it, with flags winning over the file', async () => {
    assert.equal((await run('init')).code, 0);
    for (const file of ['server.json', 'reflexes.json'])
      assert.ok(existsSync(path('config', JSON.parse(readFileSync(path('config', file), 'utf8')).$schema)));
    const server = start('serve', '--port', '0', '--name', 'spare', '--role', '2');
    const { url } = await server.logged(({ msg }) => msg === 'listening');
    assert.match(url, /^ws:\/\/127\.0\.0\.1:/);
    assert.equal((await health(new URL(url))).status, 200);
    const chat = await rig.receiver('chat', 'say', {}, { servers: url });
    assert.deepEqual(chat.server, { name: 'spare', role: 2, url: chat.server.url });
    assert.equal((await chat.request('clock', 'now', {})).server, 'spare');
    await refused(chat.send('chat', 'say', { text: 'buy crypto' }), 'REJECTED', /No spam/);
    assert.ok(existsSync(path('data')));
  });

  it('keeps the files that init finds', async () => {
    write({ 'app/config/server.json': '{}' });
    assert.match((await run('init', 'app')).output, /kept +app.config.server\.json/);
    assert.equal(readFileSync(path('app/config/server.json'), 'utf8'), '{}');
    assert.ok(existsSync(path('app/reflexes/no-spam.ts')));
  });

  it('serves with no config folder at all, and stops on Ctrl-C', async () => {
    const server = start('serve', '--port', '0');
    await server.logged(({ msg }) => msg === 'listening');
    server.child.kill('SIGINT');
    assert.equal((await server.exited).code, 0);
  });

  it('lets a running handler finish on SIGTERM, and does not run it again', async () => {
    const server = await rig.process();
    const finish = gate();
    const worker = await rig.receiver('worker', 'job', { handler: () => finish }, { key: 'w' });
    const answer = (await rig.connect()).request('worker', 'job', {}, { delivery: 'guaranteed' });
    await worker.got.next();
    server.child.kill('SIGTERM');
    await server.logged(({ msg }) => msg === 'shutting down');
    assert.equal((await health(server)).status, 503);
    finish.resolve('done');
    assert.equal(await answer, 'done');
    assert.equal((await server.exited).code, 0);
    const again = await rig.server({ data: server.data });
    const [{ events }] = await (await again.connect()).services('worker');
    assert.deepEqual([events.job.waiting, events.job.running], [0, 0]);
  });

  it('stops after shutdownMs if a handler never ends', async () => {
    write({ 'config/server.json': '{ "shutdownMs": 50 }' });
    const server = await rig.process({ config: path('config') });
    const worker = await rig.receiver('worker', 'job', { handler: gate });
    await worker.send('worker', 'job', {});
    await worker.got.next();
    assert.equal((await server.stop()).code, 0);
  });

  it('backs up a running server into a folder that can be served', async () => {
    const server = await rig.server();
    const box = { name: 'box', key: 'box', events: { put: {} } };
    await (await rig.connect(box)).send('box', 'put', 'kept');
    assert.equal((await run('backup', '--data', server.data, 'copy')).code, 0);
    const copy = await rig.server({ data: path('copy') });
    assert.equal((await (await copy.connect(box)).get({}, { timeoutMs: 60_000 })).body, 'kept');
  });

  describe('fails in one line on', () => {
    const serve = ['serve', '--port', '0'];
    const listing = (use) => JSON.stringify({ reflexes: [{ use }] });
    const configs = {
      'a mistyped key': [{ 'config/server.json': '{\n"prot": 1 }' }, /server\.json:2: .*Did you mean "port"/],
      'broken JSON': [{ 'config/reflexes.json': '{' }, /reflexes\.json:1/],
      'a reflex that is missing': [{ 'config/reflexes.json': listing('absent') }, /"absent"/],
      'a reflex that does not compile': [
        { 'config/reflexes.json': listing('bad'), 'reflexes/bad.ts': 'let = = 1' },
        /bad\.ts:1/,
      ],
      'a data directory that is a file': [{ data: '' }, /data/],
    };
    for (const [fault, [files, reason]] of Object.entries(configs)) {
      it(fault, () => {
        write(files);
        return failsInOneLine(serve, reason);
      });
    }

    it('a named config folder that is missing', () =>
      failsInOneLine([...serve, '--config', 'absent'], /absent: there is no such folder/));

    it('a bad line in servers.lst, when it checks', () => {
      write({ 'config/servers.lst': 'main ws://127.0.0.1:7600 1\nspare ws://127.0.0.1:7601 second\n' });
      return failsInOneLine(['check'], /servers\.lst:2: /);
    });

    it('a backup of a PostgreSQL store', async () => {
      write({ 'config/server.json': '{ "store": "postgres://mq:secret@127.0.0.1/mq" }' });
      await failsInOneLine(['backup', 'copy'], /^(?!.*secret).*PostgreSQL.*pg_dump/);
      assert.ok(!existsSync(path('copy')));
    });

    it('a port in use', async () =>
      failsInOneLine(['serve', '--port', `${(await rig.server()).port}`], /the port is in use.*--port/));

    it('a data directory that another server holds', async () =>
      failsInOneLine([...serve, '--data', (await rig.server()).data], /in use by another server/));

    it('a mistake on the command line', async () => {
      await Promise.all([
        failsInOneLine(['sevre'], /Did you mean "serve"/, 2),
        failsInOneLine(['serve', '--prot', '1'], /--prot.*reflexmq serve --help/, 2),
        failsInOneLine(['serve', '--port', 'http'], /--port takes a whole number/, 2),
        failsInOneLine(['serve', '--config', '--port', '0'], /--config/, 2),
        failsInOneLine(['serve', '--port', '70000'], /port/),
        failsInOneLine(['serve', '--port', '0', '--port', '0'], /--port is given twice/, 2),
        failsInOneLine(['new', 'reflex'], /new needs NAME/, 2),
      ]);
    });
  });
});
