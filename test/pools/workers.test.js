import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { createHmac, randomBytes } from 'node:crypto';
import { on, once } from 'node:events';
import WebSocket from 'ws';
import { startNode } from '../support/processes.js';
import { Arrivals, eventually, gate, needProgram, refused, useRig } from '../support/rig.js';
import { useScratch } from '../support/scratch.js';
import { isRunning, poolOf, poolWhen, workerFile } from './support.js';

describe('a worker of a pool', () => {
  const rig = useRig();
  const scratch = useScratch();
  const secret = 'a secret that is long enough to be one';

  async function serve(settings, options) {
    scratch.write({ 'config/server.json': JSON.stringify(settings) });
    return rig.process({ config: scratch.path('config'), ...options });
  }

  it("finds its id, params and links, and none of the server's secrets", async () => {
    const links = {
      bank: { protocol: 'tls', mode: 'call', remoteAddress: 'bank.example.com', remotePort: 9000, params: { bin: 4 } },
      unused: { mode: 'listen', localPort: 9001 },
    };
    const pool = poolOf({ params: { region: 'eu' }, links: ['bank'], env: { GIVEN: '${ASKED_FOR}' }, secret });
    const server = await serve({ links, pools: [pool] }, { env: { ASKED_FOR: 'yes', JWT_SECRET: 'hidden' } });
    const caller = await rig.connect();
    const about = await caller.request('jobs', 'about', null);
    const expected = { id: 'jobs-1', pool: 'jobs', params: { region: 'eu' }, links: { bank: links.bank } };
    assert.deepEqual(about.worker, { ...expected, logLevel: 'info' });
    assert.equal(about.env.GIVEN, 'yes');
    assert.equal(about.env.JWT_SECRET, undefined);

    const own = await caller.request('jobs', 'leak', null);
    await server.logged(({ msg }) => msg === `the secret is ${'*'.repeat(32)}`);
    const listing = await poolWhen(caller);
    for (const hidden of [own, secret]) assert.ok(!JSON.stringify([about, listing, server.logs]).includes(hidden));
    assert.doesNotMatch(JSON.stringify(listing), /region/);
    assert.equal(await caller.request('jobs', 'runChild', null), 'undefined');
    assert.match(await caller.request('jobs', 'connectAgain', null), /declares its events in one connect/);
  });

  it("has its output logged under its id, by the pool's logLevel and in lines of bounded length", async () => {
    const { logs } = await rig.server({ pools: [poolOf({ events: { print: {} }, logLevel: 'warn' })] });
    const json = (entry) => `${JSON.stringify(entry)}\n`;
    const out = `chatter\n${json({ level: 50, msg: 'from pino', worker: 'forged' })}`;
    const err = `${json({ level: 'debug', msg: 'detail' })}${'x'.repeat(1_000_000)}\n100%s done\n`;
    await (await rig.connect()).request('jobs', 'print', { out, err });
    const { level, pool, worker, fields } = await logs.find(({ msg }) => msg === 'from pino');
    assert.deepEqual([level, pool, worker, fields], [50, 'jobs', 'jobs-1', { worker: 'forged' }]);
    assert.equal((await logs.find(({ msg }) => msg === '100%s done')).level, 40);
    const long = logs.all.filter(({ msg }) => msg.startsWith('xxx'));
    assert.deepEqual(
      long.map(({ msg, truncated }) => [msg.length, truncated]),
      [[8192, true]],
    );
    assert.ok(!logs.all.some(({ msg }) => msg === 'chatter' || msg === 'detail'));
  });

  it('may block for its timeoutMs, and loses its message at once if it is killed meanwhile', async () => {
    const pool = poolOf({ service: 'billing', sendTimeoutMs: 600_000, restartDelayMs: 1 });
    const { logs } = await rig.server({ heartbeatMs: 100, pools: [pool] });
    const caller = await rig.connect();
    await caller.request('billing', 'work', {});
    const blocked = async (ms) => {
      const before = logs.all.length;
      const { id } = await caller.submit('billing', 'block', ms);
      const { msg } = await logs.find(({ msg }, at) => at >= before && msg.startsWith('blocking'));
      await poolWhen(caller, ({ instances }) => instances[0].state === 'away');
      return { id, pid: Number(msg.split(' ')[1]) };
    };
    const long = await blocked(11_500);
    assert.equal(await caller.result(long.id), long.pid);
    const killed = await blocked(1500);
    process.kill(killed.pid, 'SIGKILL');
    assert.notEqual(await caller.result(killed.id), killed.pid);
  });

  it("needs no token, has its pool's settings, and meets authorize when it sends", async () => {
    scratch.write({
      'guard.js': `export default { setup: () => ({
        onConnect: ({ token }) => (token ? { user: token } : { reject: 'Who are you?' }),
        authorize: (_action, { user }) => (user === 'ann' ? undefined : { reject: user + ' may not' }),
      }) };`,
    });
    const pool = poolOf({ service: 'billing', type: 'batch', properties: { zone: 'a' }, sendTimeoutMs: 9000 });
    await rig.server({ directory: scratch.path(), reflexes: [{ use: 'guard' }], pools: [pool] });
    const caller = await rig.connect({ token: 'ann' });
    assert.equal((await caller.request({ type: 'batch', properties: { zone: 'a' } }, 'work', { n: 1 })).n, 1);
    await assert.rejects(caller.request('billing', 'work', { gate: true }), /pool:jobs may not/);
    const listed = (await caller.services('billing')).filter(({ events }) => events.work);
    assert.deepEqual(
      listed.map(({ user, events }) => [user, events.work.timeoutMs]),
      Array(2).fill(['pool:jobs', 9000]),
    );
  });

  it('joins from elsewhere with the secret, and with no other', async () => {
    await rig.server({ pools: [{ id: 'jobs', autoStart: false, secret, events: { work: {} }, params: { a: 1 } }] });
    const caller = await rig.connect();
    const answer = caller.request('jobs', 'work', null);
    const events = { work: { handler: () => 'done' } };
    const join = (pool) => rig.connect({ pool, events, connectTimeoutMs: 3000 });
    await refused(join({ id: 'jobs', secret: `${secret}!` }), 'DISCONNECTED', /does not have the same secret/);
    await refused(join({ id: 'other', secret }), 'DISCONNECTED', /401/);
    await refused(join('jobs'), 'INVALID_ARGUMENT', /"pool" is \{ id, secret \}/);
    const { worker } = await rig.connect({ pool: { id: 'jobs', secret }, events });
    assert.equal(await answer, 'done');
    assert.deepEqual(worker.params, { a: 1 });
    await poolWhen(caller, ({ instances: [one] }) => one?.id === worker.id && one.state === 'ready');
    await refused(caller.admin('restartPool', { id: 'jobs' }), 'INVALID_ARGUMENT', /where they run/);
  });

  it('reaches a server whose certificate it does not know, by a port that lets in nobody else', async function () {
    scratch.write({ cert: '', key: '' });
    const tls = { cert: scratch.path('cert'), key: scratch.path('key') };
    const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mq.example.com'.split(' ');
    execFileSync(needProgram(this, 'openssl'), [...request, '-keyout', tls.key, '-out', tls.cert], { stdio: 'ignore' });
    const server = await rig.server({ tls, pools: [poolOf({ events: { about: {} } })] });
    assert.match(server.url, /^wss:/);
    const { url } = await (await server.connect()).request('jobs', 'about', null);
    assert.match(url, /^ws:\/\/127\.0\.0\.1:/);
    const errorAtDoor = async () => (await once(new WebSocket(url), 'error'))[0].message;
    assert.match(await errorAtDoor(), /401/);
    await server.close();
    assert.match(await errorAtDoor(), /ECONNREFUSED/);
  });

  it('can be written from the manual alone, in JSON-RPC', async () => {
    const { url } = await rig.server({ pools: [{ id: 'jobs', autoStart: false, secret, events: { work: {} } }] });
    const [identity, ours] = [encodeURIComponent('pool/jobs'), randomBytes(16).toString('hex')];
    const socket = new WebSocket(url, { headers: { 'reflexmq-proof': `${identity} ${ours}` } });
    rig.later(() => socket.terminate());
    const [[response]] = await Promise.all([once(socket, 'upgrade'), once(socket, 'open')]);
    const [theirs, proof] = response.headers['reflexmq-proof'].split(' ');
    const proofBy = (end) => createHmac('sha256', secret).update(`${end} ${identity} ${ours} ${theirs}`).digest('hex');
    assert.equal(proof, proofBy('server'));
    const frames = on(socket, 'message');
    const next = async () => JSON.parse((await frames.next()).value[0]);
    const send = (frame) => socket.send(JSON.stringify({ jsonrpc: '2.0', ...frame }));
    socket.send(proofBy('client'));
    send({ id: 1, method: 'hello', params: { service: { events: { work: {} } } } });
    assert.equal((await next()).result.worker.pool, 'jobs');
    const answer = (await rig.connect()).request('jobs', 'work', 20);
    const { id, params } = await next();
    send({ id, result: params.body + 1 });
    assert.equal(await answer, 21);
  });

  it('says what is wrong when its standard input has no handover', async () => {
    const worker = startNode(workerFile, [], { env: { REFLEXMQ_WORKER: '1' } });
    assert.equal((await worker.exited).code, 1);
    assert.ok(worker.logs.some(({ msg }) => /no pool's handover is on standard input/.test(msg)));
  });

  it('does not outlive a killed server, even if it never connects, is stuck, has children or is out of reach', async function () {
    const setsid = needProgram(this, 'setsid');
    const stubborn = ['-c', 'trap "" TERM HUP; sleep 60 & echo "pids $$ $!"; wait'];
    const events = { hang: {} };
    const server = await serve({
      pools: [
        { id: 'mute', command: 'sh', args: stubborn, events, minInstances: 1 },
        poolOf({ id: 'near', events }),
        // In a session of its own, as behind ssh, only the end of its input reaches it.
        { id: 'far', command: setsid, args: ['--fork', '--wait', process.execPath, workerFile], events },
      ],
    });
    const caller = await rig.connect();
    for (const name of ['near', 'far']) await caller.send(name, 'hang', null);
    const pidsOf = async (id) =>
      (await server.logged(({ pool, msg }) => pool === id && /^(pids|hanging) /.test(msg))).msg.match(/\d+/g);
    const pids = (await Promise.all(['mute', 'near', 'far'].map(pidsOf))).flat().map(Number);
    rig.later(() => pids.filter(isRunning).forEach((pid) => process.kill(pid, 'SIGKILL')));
    assert.equal(pids.filter(isRunning).length, 4);
    await server.kill();
    await eventually(() => !pids.some(isRunning));
  });

  it('finishes its request when the server gets Ctrl-C, and is gone before the server is', async function () {
    const ps = needProgram(this, 'ps');
    const server = await serve({ pools: [poolOf({ events: { work: {} } })] });
    const [held, open] = [new Arrivals(), gate()];
    const handler = () => (held.push(true), open);
    const caller = await rig.connect({ name: 'gate', events: { wait: { handler } } });
    const answer = caller.request('jobs', 'work', { gate: true });
    await held.next();
    const [{ pid }] = (await poolWhen(caller)).instances;
    // A terminal signals the server's whole process group.
    assert.equal(Number(execFileSync(ps, ['-o', 'pgid=', '-p', String(pid)])), pid);
    server.child.kill('SIGINT');
    await server.logged(({ msg }) => msg === 'shutting down');
    open.resolve();
    assert.equal((await answer).pid, pid);
    assert.equal((await server.exited).code, 0);
    assert.ok(!isRunning(pid));
  });
});
