import assert from 'node:assert/strict';
import { ask, startNode, temporaryFolder } from '../support/processes.js';
import { bodies, eventually, gate, nextState, range, useRig } from '../support/rig.js';

const HOUR = 3_600_000;
const DAY = 24 * HOUR;
const settable = ['--import', new URL('settable-clock.js', import.meta.url).href];

describe('a system clock that moves', () => {
  const rig = useRig();

  function start(offsetMs, { data, port } = {}) {
    rig.main = undefined;
    return rig.process({ data, port, nodeArgs: settable, ipc: true, env: { CLOCK_OFFSET_MS: offsetMs } });
  }

  for (const [what, before] of [
    ['a sleep', -2 * DAY],
    ['a step back', 2 * DAY],
  ]) {
    it(`changes no stored time over a restart, after ${what}`, async () => {
      const server = await start(before);
      await ask(server, { clockOffsetMs: 0 });
      const events = { later: {}, offer: {}, bad: {}, sum: { handler: () => 42 } };
      const app = await rig.connect({ name: 'app', events });
      const pay = () => app.send('app', 'offer', 'paid', { idempotencyKey: 'order-1' });
      const delayed = await app.send('app', 'later', 1, { delayMs: DAY });
      await app.send('app', 'offer', 'fresh', { ttlMs: DAY });
      await app.send('app', 'bad', 1);
      await (await app.get({ event: 'bad' })).nack(Object.assign(new Error('no'), { retryable: false }));
      const [job, paid] = [await app.submit('app', 'sum', null), await pay()];
      await app.result(job.id);
      const back = nextState(app, 'open');
      await server.stop();
      await start(0, server);
      await back;

      const near = (time, expected) => assert.ok(Math.abs(time - expected) < HOUR, new Date(time).toISOString());
      const [{ dueAt, acceptedAt }] = await app.admin('locate', { id: delayed.id });
      near(acceptedAt, Date.now());
      near(dueAt, Date.now() + DAY);
      near((await app.deadLetters())[0].diedAt, Date.now());
      near((await app.status(job.id)).expiresAt, Date.now() + DAY);
      assert.equal((await app.get({ event: 'offer' })).body, 'fresh');
      assert.equal((await pay()).id, paid.id);
    });
  }

  it('keeps the time of results that are only on disk when it is set back', async () => {
    const server = await start(0);
    const app = await rig.connect({ name: 'app', events: { echo: { handler: (n) => n, concurrency: 100 } } });
    const run = (body) => app.submit('app', 'echo', body, { until: 'processed' });
    const before = await run(1);
    await ask(server, { clockOffsetMs: -2 * DAY });
    const after = await run(2);
    // More than the server keeps in memory.
    await Promise.all(range(100).map(() => run(new Uint8Array(50_000))));
    for (const { id } of [before, after])
      assert.ok(Math.abs((await app.status(id)).expiresAt - (Date.now() - DAY)) < HOUR);
  });

  it('counts a sleep towards delays and ttlMs, and not against a handler or a new request', async () => {
    const server = await start(0);
    const finish = gate();
    const worker = await rig.receiver('worker', 'job', { handler: () => finish });
    const app = await rig.connect({ name: 'app', events: { later: {}, offer: {}, echo: { handler: (n) => n } } });
    await app.send('app', 'later', 'due', { delayMs: HOUR });
    await app.send('app', 'offer', 'stale', { ttlMs: HOUR });
    await app.request('app', 'echo', 1);
    const { id } = await app.submit('worker', 'job', 1);
    const running = await worker.got.next();

    await ask(server, { clockOffsetMs: 2 * HOUR });
    assert.equal(await app.request('app', 'echo', 2), 2);
    assert.equal((await app.get({ event: 'later' }, { timeoutMs: 10_000 })).body, 'due');
    await eventually(async () => (await app.deadLetters({ event: 'offer' })).length === 1);
    assert.equal(running.signal.aborted, false);
    finish.resolve('done');
    assert.equal(await app.result(id), 'done');
    assert.equal(worker.got.all.length, 1);
  });

  function sender(offsetMs, options) {
    const script = new URL('clock-sender.js', import.meta.url);
    const env = { CLOCK_OFFSET_MS: offsetMs };
    const program = startNode(script, [JSON.stringify(options)], { nodeArgs: settable, ipc: true, env });
    rig.later(() => program.kill());
    return program.logged(({ msg }) => msg === 'connected').then(() => program);
  }

  it("ends a send's ttlMs in the outbox of a client that has slept", async () => {
    await rig.server();
    const proxy = await rig.proxy();
    const program = await sender(0, { servers: proxy.url });
    proxy.blackhole();
    await ask(program, { send: ['worker', 'job', 1, { ttlMs: HOUR }] });
    await ask(program, { clockOffsetMs: 2 * HOUR });
    await program.logged(({ msg }) => msg === 'failed TIMEOUT');
  });

  it('lets a durable outbox use no number twice, though the server has forgotten its sender', async () => {
    const server = await rig.server();
    const worker = await rig.receiver('worker', 'job');
    const options = { servers: server.url, key: 'k', outbox: { directory: temporaryFolder() } };
    for (const n of [1, 2, 3]) {
      const program = await sender('frozen', options);
      await ask(program, { send: ['worker', 'job', n, { delivery: n === 1 ? 'guaranteed' : 'transient' }] });
      await worker.got.take(1);
      await program.kill();
      const back = nextState(worker, 'open');
      await rig.main.close();
      rig.main = undefined;
      await rig.server({ port: server.port });
      await back;
    }
    assert.deepEqual(bodies(worker.got.all), [1, 2, 3]);
  });
});
