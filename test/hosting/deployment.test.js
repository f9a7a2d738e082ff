// Neither Docker nor systemd runs here: these tests run the commands in their files.
import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import { mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { cli, root, startProcess, temporaryFolder } from '../support/processes.js';
import { needProgram, useRig } from '../support/rig.js';

const fileOf = (name) => readFileSync(join(root, 'docs/examples/deploy', name), 'utf8');
const isListening = ({ msg }) => msg === 'listening';

describe('deployment', () => {
  const rig = useRig();

  function start([command, ...args], options) {
    const program = startProcess(command, args, options);
    rig.later(program.kill);
    return program;
  }

  /** Starts a file's command in a project, on loopback. */
  async function serve(command) {
    const cwd = temporaryFolder();
    mkdirSync(join(cwd, 'node_modules/.bin'), { recursive: true });
    symlinkSync(cli, join(cwd, 'node_modules/.bin/reflexmq'));
    const local = command.map((word) => word.replace('0.0.0.0', '127.0.0.1').replace(/^\/(data|var)/, `${cwd}$&`));
    const server = start([...local, '--port', '0', '--config', join(root, 'config')], { cwd });
    const { url } = await server.logged(isListening);
    return { ...server, url, port: new URL(url).port };
  }

  it("passes the Dockerfile's health check with and without TLS, and fails it once it has stopped", async function () {
    const [check, command] = fileOf('Dockerfile').match(/(?<=CMD )\[.*/g);
    const exitCodeAt = async ({ port }) => (await start(JSON.parse(check.replace('7600', port))).exited).code;
    assert.equal(await exitCodeAt(await serve(JSON.parse(command))), 0);

    const cwd = temporaryFolder();
    const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=mq';
    execFileSync(needProgram(this, 'openssl'), request.split(' '), { cwd, stdio: 'pipe' });
    const secure = await rig.server({ tls: { cert: join(cwd, 'cert'), key: join(cwd, 'key') } });
    assert.equal(await exitCodeAt(secure), 0);
    await secure.close();
    assert.equal(await exitCodeAt(secure), 1);
  });

  it("finishes a running request at SIGHUP, under the systemd unit's command", async () => {
    const server = await serve(/^ExecStart=(.*)/m.exec(fileOf('reflexmq.service'))[1].split(' '));
    async function handler() {
      server.child.kill('SIGHUP');
      await server.logged(({ msg }) => msg === 'shutting down');
      return 'finished';
    }
    const desk = await rig.receiver('desk', 'job', { handler }, { servers: server.url });
    assert.equal(await desk.request('desk', 'job', {}), 'finished');
    assert.deepEqual(await server.exited, { code: 0, signal: null });
  });

  it('backs a store up from another container, whose process has the id of the server', async function () {
    const container = ['unshare', '--map-root-user', '--pid', '--kill-child', process.execPath];
    if (spawnSync(container[0], [...container.slice(1), '-v']).status !== 0) needProgram(this, 'a pid namespace');
    const [data, copy] = [temporaryFolder(), temporaryFolder()];
    const flags = ['--data', data, '--config', join(root, 'config')];
    const { url, pid } = await start([...container, cli, 'serve', '--port', '0', ...flags]).logged(isListening);
    assert.equal(pid, 1);
    await (await rig.connect({ servers: url })).send('desk', 'job', 'kept', { delivery: 'persistent' });

    const backup = start([...container, cli, 'backup', copy, ...flags]);
    if ((await backup.exited).code !== 0) throw backup.failure('failed');
    await rig.server({ data: copy });
    assert.equal((await (await rig.receiver('desk', 'job')).got.next()).body, 'kept');
  });
});
