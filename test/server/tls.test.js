import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { copyFileSync, mkdirSync, readFileSync, renameSync, symlinkSync, writeFileSync } from 'node:fs';
import { get } from 'node:https';
import { connect } from 'node:net';
import { join } from 'node:path';
import WebSocket from 'ws';
import { startNode, temporaryFolder } from '../support/processes.js';
import { needProgram, refused, useRig } from '../support/rig.js';

describe('TLS', () => {
  const rig = useRig();
  const made = temporaryFolder();
  const pem = (name, file = 'cert') => join(made, name, file);
  let ca;

  before(function () {
    const openssl = needProgram(this, 'openssl');
    for (const name of ['first', 'second']) {
      mkdirSync(join(made, name));
      const kind = '-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1';
      const files = ['-subj', `/CN=${name}`, '-keyout', pem(name, 'key'), '-out', pem(name)];
      execFileSync(openssl, ['req', ...kind.split(' '), ...files], { stdio: 'ignore' });
    }
    ca = ['first', 'second'].map((name) => readFileSync(pem(name)));
  });

  const filesIn = (folder) => ({ cert: join(folder, 'cert'), key: join(folder, 'key') });
  const logged = ({ logs }, pattern) => logs.find(({ msg }) => pattern.test(msg));
  async function servedName({ port }) {
    const [response] = await once(get({ host: '127.0.0.1', port, path: '/healthz', ca, agent: false }), 'response');
    return response.resume().socket.getPeerCertificate().subject.CN;
  }

  it('serves the SDK over wss', async () => {
    const { url } = await rig.server({ tls: filesIn(join(made, 'first')) });
    assert.match(url, /^wss:/);
    const env = { NODE_EXTRA_CA_CERTS: pem('first') };
    // Two clients at once, with bodies that take many reads, since all sockets of a process read into one buffer.
    const program = `
      import assert from 'node:assert/strict';
      import { connect } from 'reflexmq';
      const events = { echo: { handler: (body) => body } };
      await Promise.all(['a', 'b'].map(async (name) => {
        const mq = await connect({ servers: '${url}', name, events });
        const sent = [10, 900_000, 5000, 70_000].map((size) => Buffer.alloc(size, name + size));
        const replies = await Promise.all(sent.map((body) => mq.request(name, 'echo', body)));
        assert.ok(sent.every((body, at) => body.equals(replies[at])));
        await mq.close();
      }));`;
    const client = startNode(program, [], { nodeArgs: ['--input-type=module', '-e'], env });
    assert.equal((await client.exited).code, 0, JSON.stringify(client.logs));
  });

  it('tells a client that asks for wss that the server has no TLS', async () => {
    const { url } = await rig.server();
    const connecting = rig.connect({ servers: url.replace('ws:', 'wss:'), connectTimeoutMs: 3000 });
    await refused(connecting, 'DISCONNECTED', /does not speak TLS, so try ws:/);
  });

  it('takes a new certificate behind a swapped link, and drops no connection', async () => {
    const live = join(temporaryFolder(), 'live');
    symlinkSync(join(made, 'first'), live);
    const server = await rig.server({ tls: filesIn(live) });
    const socket = new WebSocket(server.url, { ca });
    await once(socket, 'open');
    assert.equal(await servedName(server), 'first');
    symlinkSync(join(made, 'second'), `${live}.new`);
    renameSync(`${live}.new`, live);
    await logged(server, /certificate reloaded/);
    assert.equal(await servedName(server), 'second');
    socket.send(JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'hello' }));
    assert.equal(JSON.parse(await once(socket, 'message').then(([data]) => data)).result.server.name, 'main');
  });

  it('keeps the last good certificate, says why, and takes the next good one', async () => {
    const tls = filesIn(temporaryFolder());
    for (const file of ['cert', 'key']) copyFileSync(pem('first', file), tls[file]);
    const server = await rig.server({ tls });
    copyFileSync(pem('second'), tls.cert);
    assert.match((await logged(server, /certificate not reloaded/)).reason, /key is not the key of/);
    assert.equal(await servedName(server), 'first');
    copyFileSync(pem('second', 'key'), tls.key);
    await logged(server, /certificate reloaded/);
    assert.equal(await servedName(server), 'second');
  });

  it('does not start on files that it cannot use', async () => {
    const tls = filesIn(temporaryFolder());
    await refused(rig.server({ tls }), 'INVALID_CONFIG', /"tls".*ENOENT/);
    for (const file of Object.values(tls)) writeFileSync(file, '');
    await refused(rig.server({ tls }), 'INVALID_CONFIG', /holds no PEM certificate/);
  });

  it('shuts down while a client has not begun its handshake', async () => {
    const server = await rig.server({ tls: filesIn(join(made, 'first')), limits: { helloMs: 600_000 } });
    const silent = connect(server.port, '127.0.0.1').resume();
    await servedName(server);
    await Promise.all([server.close(), once(silent, 'close')]);
  });
});
