import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { serversOf } from '../../dist/server/cli/reach.js';
import { useCluster } from '../cluster/support.js';
import { root } from '../support/processes.js';
import { ESCAPED, HOSTILE, useCli } from './support.js';

describe('operating from the command line', () => {
  const { rig, path, write, start, ok, fails, json } = useCli();

  it('shows where mail waits and why, with names as text', async () => {
    await rig.server();
    const box = await rig.receiver('box', HOSTILE);
    assert.match(await ok(['pause', 'box']), /^PAUSED\nbox\n$/);
    const { id } = await box.send('box', HOSTILE, 1);
    const [services, queues, message, server] = await Promise.all([
      ok(['services']),
      ok(['queues']),
      ok(['status', id]),
      json(['status']),
    ]);
    assert.match(services, /^NAME .+\nbox +\S+ +paused .+ 1 +0 +\S+\n$/);
    assert.match(queues, /^TO .+\nbox +\S+ +1 +0 +0 +\d+s +1 of 1 connected, paused\n$/);
    assert.match(message, /^waiting +box .+ paused$/m);
    for (const output of [services, queues, message]) assert.ok(output.includes(ESCAPED), output);
    assert.deepEqual([server.name, server.waiting, server.cluster], ['main', 1, []]);
    assert.deepEqual(await json(['resume', 'box']), { paused: [] });
    await box.got.next();
    await fails(['status', id], 5, /not waiting, running or dead/);
  });

  it('lists, shows, redrives and purges dead letters, and all of them only with --all', async () => {
    await rig.server();
    let broken = true;
    const handler = () => (broken ? Promise.reject(new Error('out of paper')) : undefined);
    const box = await rig.receiver('box', 'put', { handler, retry: { attempts: 1 } });
    for (const n of [1, 2, 3]) await assert.rejects(box.send('box', 'put', { n }, { until: 'processed' }));
    const [{ id }] = await box.got.take(3);
    const [list, shown] = await Promise.all([
      ok(['dead-letters']),
      ok(['dead-letters', 'show', id]),
      fails(['dead-letters', 'purge'], 2, /every dead letter.*--all/),
      fails(['dead-letters', 'purge', '--event', '*', '--to', '{}'], 2, /every dead letter/),
    ]);
    assert.equal(list.match(/box +put .+HANDLER_FAILED: .*out of paper/g).length, 3);
    assert.match(shown, /out of paper[^]*"n": 1/);
    broken = false;
    assert.equal(await ok(['dead-letters', 'redrive', id]), 'Redrove 1 dead letter.\n');
    assert.equal((await box.got.next()).id, id);
    assert.deepEqual(await json(['dead-letters', 'purge', '--all']), { count: 2 });
  });

  it('adds, lists and removes routes', async () => {
    await rig.server({ reflexes: [{ use: 'router' }] });
    const next = await rig.receiver('next', 'put', { handler: () => 'diverted' });
    await ok(['routes', 'add', 'box', '--to-service', 'next']);
    assert.equal(await next.request('box', 'put', 1), 'diverted');
    assert.match(await ok(['routes']), /^box +\* +- +next +- +- +added$/m);
    await ok(['routes', 'remove', 'box']);
    assert.deepEqual(await next.request('router', 'list'), []);
  });

  it('lists the reflexes, and fails while those on disk do not load', async () => {
    write({ 'reflexes/mine.ts': 'export default { setup: () => ({ onMessage() {} }) };' });
    const server = await rig.server({ reflexes: [{ use: 'mine' }], directory: path('reflexes') });
    write({ 'reflexes/mine.ts': 'let = = 1' });
    await server.reload();
    const { code, out, err } = await start(['reflexes']).ended;
    assert.match(out, /^mine .+ onMessage/m);
    assert.match(err, /a reload failed.*mine\.ts:1/);
    assert.equal(code, 1);
  });

  it('restarts a pool', async () => {
    const sdk = new URL('../../dist/sdk/index.js', import.meta.url).href;
    write({ 'worker.mjs': `(await import('${sdk}')).connect({ events: { pid: { handler: () => process.pid } } });` });
    await rig.server({
      pools: [{ id: 'jobs', command: process.execPath, args: [path('worker.mjs')], minInstances: 1 }],
    });
    const caller = await rig.connect();
    const before = await caller.request('jobs', 'pid', null, { delivery: 'persistent' });
    assert.equal(await ok(['pools', 'restart', 'jobs']), 'Replaced 1 worker of jobs.\n');
    const after = await caller.request('jobs', 'pid');
    assert.notEqual(after, before);
    assert.match(await ok(['pools']), new RegExp(`^jobs +jobs +running[^]+ ready +${after} `, 'm'));
  });

  it('takes a token from the environment or a file, and never prints it', async () => {
    const token = 'a-token-of-some-length';
    const options = { users: { ops: { tokens: [token] } }, rules: [{ users: ['ops'], send: [{ to: 'clock' }] }] };
    await rig.server({ reflexes: [{ use: 'access', options }, { use: 'clock' }] });
    write({ token: `\uFEFF${token}\r\n` });
    const [refusal] = await Promise.all([
      fails(['services'], 4, /UNAUTHENTICATED.*REFLEXMQ_TOKEN/, { env: { REFLEXMQ_TOKEN: 'not-the-right-token' } }),
      fails(['queues'], 4, /FORBIDDEN/, { env: { REFLEXMQ_TOKEN: token } }),
      ok(['request', 'clock', 'now', '--token-file', 'token']),
    ]);
    assert.doesNotMatch(refusal, /not-the-right-token/);
  });

  it('finds its server by the flag, then the environment, then ./config/server.json', async () => {
    const [, flagged, configured] = [
      await rig.server(),
      await rig.server({ name: 'b' }),
      await rig.server({ name: 'c' }),
    ];
    write({ 'config/server.json': '{ "port": "${MQ_PORT}", /* not set here */ "store": "${NO_SUCH_VARIABLE}" }' });
    const found = await Promise.all([
      json(['status', '--server', flagged.url]),
      json(['status']),
      json(['status'], { env: { REFLEXMQ_SERVER: '', MQ_PORT: `${configured.port}` } }),
    ]);
    assert.deepEqual(
      found.map(({ name }) => name),
      ['b', 'main', 'c'],
    );
    const link = await rig.proxy();
    await rig.main.close();
    await fails(['status', '--server', link.url, '--connect-timeout', '100ms'], 3, /no server could be reached/);
  });

  it('is never led off this machine by a config file', async () => {
    write({ 'config/server.json': '{ "host": "mq.example.com", "port": 7601, "tls": {} }' });
    assert.equal(await serversOf({}, path('config')), 'wss://127.0.0.1:7601');
  });

  it('has each command in the manual', async () => {
    await rig.server();
    const manual = readFileSync(`${root}/docs/reference/cli.md`, 'utf8');
    const names = (await ok(['--help'])).match(/(?<=^ {2})\S+/gm);
    assert.ok(names.includes('asyncapi'));
    for (const name of names) assert.match(manual, new RegExp(`^\\| \`${name}[ \`]`, 'm'));
  });
});

describe('a cluster from the command line', () => {
  const { rig, ok } = useCli(useCluster());

  it('drains the server that it reaches, and shows that in the status', async () => {
    const a = await rig.member('a');
    const b = await rig.member('b');
    await rig.settled(a, ['a', 'b']);
    assert.equal(await ok(['drain']), 'a is drained, and can be stopped.\n');
    await rig.settled(b, ['b']);
    const status = await ok(['status', '--server', b.url]);
    assert.match(status, /^a +1 +ws:\S+ +draining +0$/m);
    assert.match(status, /^b +1 +ws:\S+ +active +4$/m);
  });
});
