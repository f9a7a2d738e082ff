import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import WebSocket from 'ws';
import { call, echoRoute, get } from '../gateway/support.js';
import { freePort } from '../support/postgres.js';
import { root, startProcess, temporaryFolder } from '../support/processes.js';
import { eventually, needProgram, useRig } from '../support/rig.js';

describe('behind real proxies', () => {
  const rig = useRig();

  function startWith(config, program, argsFor) {
    const file = join(temporaryFolder(), 'config');
    writeFileSync(file, config);
    const started = startProcess(program, argsFor(file));
    rig.later(started.kill);
    return started;
  }

  it("works with the manual's nginx.conf, on a port that is not 443", async function () {
    const nginx = needProgram(this, 'nginx');
    const settings = { trustProxy: ['127.0.0.1'], basePath: '/mq', allowAnonymous: true, routes: [echoRoute] };
    const server = await rig.server(settings);
    const front = { port: await freePort() };
    const host = `127.0.0.1:${front.port}`;
    const location = readFileSync(join(root, 'docs/examples/deploy/nginx.conf'), 'utf8').replace('7600', server.port);
    const folders = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((use) => `${use}_temp_path ${use};`);
    const config = `daemon off; master_process off; pid pid; events {}
      http { access_log off; ${folders.join(' ')} server { listen ${host};\n${location} } }`;
    startWith(config, nginx, (file) => ['-e', 'stderr', '-p', temporaryFolder(), '-c', file]);
    await eventually(() => get(front, '/mq/healthz').catch(() => false));

    await rig.receiver('desk', 'job', { handler: (body) => body }, { servers: `ws://${host}/mq` });
    const job = await call(front, '/mq/echo', { body: 'tea', headers: { prefer: 'respond-async' } });
    assert.equal((await get(front, job.headers.location, { prefer: 'wait=30' })).body, 'tea');

    // As the console does, when nginx has the certificate.
    const openFrom = (origin) =>
      once(
        new WebSocket(`ws://${host}/mq/`, { origin }).on('error', () => {}),
        'open',
      );
    assert.equal((await get(front, '/mq/console/')).status, 200);
    await openFrom(`https://${host}`);
    await assert.rejects(openFrom('https://127.0.0.1'), /403/);
  });

  it("passes HAProxy's standard health check", async function () {
    const haproxy = needProgram(this, 'haproxy');
    const server = await rig.server();
    const config = `
      listen mq
        mode http
        bind 127.0.0.1:${await freePort()}
        option httpchk GET /healthz
        option log-health-checks
        server one 127.0.0.1:${server.port} check inter 500ms
    `;
    const { logged } = startWith(`${config.trim()}\n`, haproxy, (file) => ['-db', '-f', file]);
    const { msg } = await logged((line) => /Health check for server.*Layer7 (?!timeout)/.test(line.msg));
    assert.match(msg, /succeeded.*code: 200/);
  });
});
