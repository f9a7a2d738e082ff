import assert from 'node:assert/strict';
import { tokenOf, usersOf } from '../shipped/policy-rig.js';
import { startNode } from '../support/processes.js';
import { useReflexRig } from '../support/reflexes.js';
import { listen, nextState, refused } from '../support/rig.js';

function readDatabase({ expose }) {
  const cause = new Error('socket hang up');
  throw Object.assign(new Error('password refused', { cause }), { code: 'DB_DOWN', retryable: false, expose });
}

const SECRETS = /password refused|DB_DOWN|socket hang up|readDatabase/;
const all = (error) => JSON.stringify([error.message, error]);

describe("a handler's error", () => {
  const rig = useReflexRig();
  const rules = [{ users: ['*'], register: ['*'], send: [{ to: '*' }], administer: true }];
  const guarded = {
    authenticates: () => rig.serve({}, [{ use: 'access', options: { users: usersOf('ann'), rules } }]),
    'stands behind a proxy': () =>
      rig.serve({ open: 'return { authorize: () => ({ allow: true }) };' }, undefined, {
        trustProxy: ['127.0.0.1'],
        allowAnonymous: true,
      }),
  };
  const app = (settings) =>
    rig.receiver('app', 'job', { handler: readDatabase, ...settings }, { token: tokenOf('ann') });

  for (const [what, serve] of Object.entries(guarded)) {
    it(`reaches administrators whole and no sender, where the server ${what}`, async () => {
      await serve();
      const service = await app();
      const notices = listen(service, 'undeliverable');
      const { id } = await service.submit('app', 'job', {});
      const once = { idempotencyKey: 'k', until: 'processed' };
      const seen = [
        await refused(service.result(id), 'HANDLER_FAILED', /does not expose/),
        (await service.status(id)).error,
        (await notices.next()).reason,
        await refused(service.request('app', 'job', {}), 'HANDLER_FAILED'),
        await refused(service.send('app', 'job', {}, once), 'HANDLER_FAILED'),
        await refused(service.send('app', 'job', {}, once), 'HANDLER_FAILED'),
      ];
      for (const error of seen) assert.doesNotMatch(all(error), SECRETS);

      await Promise.all([nextState(service, 'open'), rig.restart()]);
      const [{ reason, error }] = await service.deadLetters({ id });
      assert.match(reason.message, /password refused/);
      assert.deepEqual([error.message, error.code], ['password refused', 'DB_DOWN']);
      assert.match(error.stack, /at readDatabase/);
      assert.equal(error.causes[0].message, 'socket hang up');
      assert.doesNotMatch(JSON.stringify(notices.all), SECRETS);
    });
  }

  for (const { what, serve, settings, body = {} } of [
    { what: 'on a server that only this machine reaches', serve: () => rig.server() },
    { what: 'if it has expose: true', serve: guarded.authenticates, body: { expose: true } },
    { what: 'if its event has exposeErrors: true', serve: guarded.authenticates, settings: { exposeErrors: true } },
  ]) {
    it(`shows a sender its text and code, and never its stack, ${what}`, async () => {
      await serve();
      const error = await refused((await app(settings)).request('app', 'job', body), 'HANDLER_FAILED', /password/);
      assert.equal(error.handlerCode, 'DB_DOWN');
      assert.doesNotMatch(all(error), /readDatabase|socket hang up/);
    });
  }

  it('loses its stack, and not its dead letter, once stacks fill their share of the memory', async () => {
    await rig.server({ limits: { memoryBytes: 400 } });
    const service = await app();
    for (const _ of [1, 2]) await refused(service.send('app', 'job', {}, { until: 'processed' }), 'HANDLER_FAILED');
    const [first, second] = await service.deadLetters();
    assert.match(first.error.stack, /readDatabase/);
    assert.deepEqual(second.error, { message: 'password refused', code: 'DB_DOWN' });
  });

  it('is printed with its stack, id and attempt unless there is a listener, whatever was thrown', async () => {
    await rig.server();
    const worker = startNode(new URL('throwing-worker.js', import.meta.url), [rig.main.url]);
    rig.later(() => worker.kill());
    await worker.logged(({ msg }) => msg === 'ready');
    const shop = await rig.connect();
    const { id } = await shop.submit('worker', 'job', 'error');
    await worker.logged(({ msg }) => msg.includes(`${id}, attempt 2: Error: 100%d wrong`));
    await worker.logged(({ msg }) => /at .*readDatabase/.test(msg));
    for (const kind of ['getter', 'null', 'thenable'])
      await refused(shop.request('worker', 'job', kind), 'HANDLER_FAILED');
    await refused(shop.request('worker', 'job', 'listen'), 'HANDLER_FAILED');
    await worker.logged(({ msg }) => msg === 'heard');
    assert.deepEqual(
      worker.logs.filter(({ msg }) => /quiet|^state/.test(msg)),
      [],
    );
  });
});
