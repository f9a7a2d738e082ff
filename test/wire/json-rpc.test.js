import assert from 'node:assert/strict';
import { JSONRPCErrorException } from 'json-rpc-2.0';
import { Arrivals, refused, useRig } from '../support/rig.js';
import { openRpc, openSocket } from './sockets.js';

const call = (id, method, params) => ({ jsonrpc: '2.0', id, method, params });
const errorOf = (answer) => answer.then(assert.fail, ({ code, data }) => [code, data?.code]);
const nextAnswer = (socket, payload) => {
  socket.send(typeof payload === 'string' ? payload : JSON.stringify(payload));
  return socket.frames.next();
};

describe('a JSON-RPC client', () => {
  const rig = useRig();
  const echo = () => rig.receiver('echo', 'say', { handler: (body) => body });

  async function worker(onMessage, settings = {}) {
    const rpc = await openRpc(rig, onMessage);
    await rpc.request('hello', { service: { name: 'worker', events: { job: settings } } });
    return rpc;
  }

  it('says hello, then sends, broadcasts and requests to an SDK service', async () => {
    const { got } = await echo();
    const rpc = await openRpc(rig);
    const welcome = await rpc.request('hello', { service: { name: 'script' } });
    assert.equal(welcome.server.name, 'main');
    const message = { to: 'echo', event: 'say', body: { n: 1 }, headers: { trace: 'a' } };
    assert.deepEqual(await rpc.request('send', message), { id: `${welcome.origin}.1` });
    assert.deepEqual(await rpc.request('broadcast', message), { id: `${welcome.origin}.2`, copies: 1 });
    assert.deepEqual(await rpc.request('request', message), { n: 1 });
    const { id, from, headers } = await got.next();
    assert.deepEqual([id, from.name, from.id, headers], [`${welcome.origin}.1`, 'script', welcome.id, { trace: 'a' }]);
  });

  it('may leave hello out, and its sends keep their order, with or without an id', async () => {
    const { got } = await echo();
    const rpc = await openRpc(rig);
    const numbers = Array.from({ length: 200 }, (_, n) => n);
    for (const body of numbers)
      rpc.notify('send', { to: 'echo', event: 'say', body, delivery: body % 3 ? 'transient' : 'guaranteed' });
    await rpc.request('send', { to: 'echo', event: 'say', body: 200, until: 'processed' });
    assert.deepEqual(
      got.all.map(({ body }) => body),
      [...numbers, 200],
    );
    assert.equal(rpc.socket.frames.all.length, 1);
  });

  it('gets the first id back for a repeated idempotencyKey', async () => {
    await echo();
    const rpc = await openRpc(rig);
    const send = () => rpc.request('send', { to: 'echo', event: 'say', idempotencyKey: 'once' });
    assert.deepEqual(await send(), await send());
  });

  it('receives messages as calls, and its result acknowledges or replies', async () => {
    const got = new Arrivals();
    await worker((message) => (got.push(message), message.body * 2));
    const shop = await rig.connect({ name: 'shop' });
    const { id } = await shop.send('worker', 'job', 1, { until: 'processed' });
    assert.equal(await shop.request('worker', 'job', 21), 42);
    const { from, ...rest } = await got.next();
    assert.equal(from.name, 'shop');
    assert.deepEqual(rest, {
      id,
      event: 'job',
      to: 'worker',
      headers: {},
      attempt: 1,
      tag: 1,
      request: false,
      body: 1,
    });
  });

  it('fails an attempt with an error, and the last one with retryable: false', async () => {
    const fail = ({ attempt }) => {
      throw new JSONRPCErrorException(`attempt ${attempt}`, 1, { retryable: attempt < 2 });
    };
    await worker(fail, { retry: { attempts: 5, backoffMs: 0 } });
    const sender = await openRpc(rig);
    const { id } = await sender.request('send', { to: 'worker', event: 'job' });
    const notice = await sender.notices.next();
    assert.deepEqual([notice.method, notice.id, notice.reason.code], ['undeliverable', id, 'HANDLER_FAILED']);
    assert.match(notice.reason.message, /attempt 2/);
  });

  it('is told to stop when its time is up', async () => {
    const rpc = await worker(() => new Promise(() => {}), { timeoutMs: 20, retry: { attempts: 1 } });
    const { id } = await (await rig.connect()).send('worker', 'job', {});
    const notice = await rpc.notices.next();
    assert.deepEqual([notice.method, notice.id, notice.revoked], ['cancel', id, true]);
  });

  it('lists, gets, nacks and acks the mail of a pull event', async () => {
    const rpc = await worker(undefined, { pull: true, retry: { backoffMs: 0 } });
    const shop = await rig.connect();
    assert.equal(await rpc.request('get'), null);
    const { id } = await shop.send('worker', 'job', 'a');
    assert.deepEqual(
      (await rpc.request('envelopes', [])).map((envelope) => envelope.id),
      [id],
    );
    await rpc.request('nack', { tag: (await rpc.request('get')).tag });
    const { tag, body, attempt } = await rpc.request('get', { timeoutMs: 60_000 });
    assert.deepEqual([body, attempt], ['a', 2]);
    assert.equal(await rpc.request('ack', { tag }), null);
    assert.deepEqual(await errorOf(rpc.request('ack', { tag })), [-32000, 'TIMEOUT']);
    const answer = shop.request('worker', 'job', 'b');
    await rpc.request('ack', { tag: (await rpc.request('get', { timeoutMs: 60_000 })).tag, reply: 'c' });
    assert.equal(await answer, 'c');
  });

  it('finds its mail again under its key', async () => {
    const hello = { service: { name: 'worker', key: 'w', events: { job: { pull: true } } } };
    const first = await openRpc(rig);
    await first.request('hello', hello);
    assert.deepEqual(await first.request('leave'), { left: true });
    await (await rig.connect()).send('worker', 'job', 'kept');
    const second = await openRpc(rig);
    await second.request('hello', hello);
    assert.equal((await second.request('get', { timeoutMs: 60_000 })).body, 'kept');
  });

  it('watches services until it unwatches', async () => {
    const rpc = await openRpc(rig);
    await rpc.request('watch', { watch: 4, match: 'e*' });
    const service = await echo();
    const [snapshot, added] = await rpc.notices.take(2);
    assert.deepEqual(snapshot, { method: 'services', watch: 4, change: { is: 'snapshot', services: [] } });
    assert.deepEqual([added.change.is, added.change.service.name], ['added', 'echo']);
    await rpc.request('unwatch', { watch: 4 });
    await service.close();
    assert.deepEqual(await rpc.request('services'), []);
    assert.equal(rpc.notices.all.length, 2);
  });

  it('exchanges bytes with the SDK, and an object that only looks like bytes stays one', async () => {
    const { got } = await echo();
    const json = { bytes: [{ $bytes: 'AAH/' }], alike: { $$bytes: { $$$bytes: 1 } }, wider: { $bytes: 1, a: 2 } };
    const value = { bytes: [Uint8Array.of(0, 1, 255)], alike: { $bytes: { $$bytes: 1 } }, wider: { $bytes: 1, a: 2 } };
    const rpc = await worker(({ body }) => (assert.deepEqual(body, json), body));
    assert.deepEqual(await rpc.request('request', { to: 'echo', event: 'say', body: json }), json);
    assert.deepEqual((await got.next()).body, value);
    assert.deepEqual(await (await rig.connect()).request('worker', 'job', value), value);
  });

  it('keeps a __proto__ key as data', async () => {
    const { got } = await echo();
    const body = JSON.parse('{"__proto__":{"$bytes":"AQ=="}}');
    assert.deepEqual(await (await openRpc(rig)).request('request', { to: 'echo', event: 'say', body }), body);
    assert.deepEqual(Object.entries((await got.next()).body), [['__proto__', Uint8Array.of(1)]]);
  });

  it('fails the very call or request that holds bad base64', async () => {
    const rpc = await worker(() => ({ $bytes: '?' }));
    const send = rpc.request('send', { to: 'worker', event: 'job', body: { $bytes: '?' } });
    assert.deepEqual(await errorOf(send), [-32602, 'INVALID_ARGUMENT']);
    await refused((await rig.connect()).request('worker', 'job', {}), 'HANDLER_FAILED', /base64/);
  });

  it('gets standard error codes, with the ReflexMQ one as data', async () => {
    const rpc = await openRpc(rig);
    assert.deepEqual(await errorOf(rpc.request('toString')), [-32601, undefined]);
    assert.deepEqual(await errorOf(rpc.request('send', { to: 'a' })), [-32602, 'INVALID_ARGUMENT']);
    assert.deepEqual(await errorOf(rpc.request('send', ['a', 'b'])), [-32602, 'INVALID_ARGUMENT']);
    assert.deepEqual(await errorOf(rpc.request('send', { to: 'a', event: 'b' })), [-32000, 'NO_ADDRESSEE']);
    assert.deepEqual(await errorOf(rpc.request('hello')), [-32602, 'INVALID_ARGUMENT']);
  });

  it('stays connected after text that is no call', async () => {
    const socket = await openSocket(rig);
    assert.equal((await nextAnswer(socket, '{"jsonrpc"')).error.code, -32700);
    for (const invalid of [[], 1, null, { method: 'services' }, call({}, 'services'), call(null, 7)]) {
      const { id, error } = await nextAnswer(socket, invalid);
      assert.deepEqual([id, error.code], [null, -32600]);
    }
    const deep = `${'['.repeat(50_000)}{"$bytes":""}${']'.repeat(50_000)}`;
    const send = `{"jsonrpc":"2.0","id":1,"method":"send","params":{"to":"a","event":"b","body":${deep}}}`;
    assert.equal((await nextAnswer(socket, send)).error.data.code, 'INVALID_BODY');
    assert.deepEqual(await nextAnswer(socket, call('x', 'services')), { jsonrpc: '2.0', id: 'x', result: [] });
  });

  it('may respond to several pushed messages in one batch', async () => {
    const socket = await openSocket(rig);
    await nextAnswer(socket, call(1, 'hello', { service: { name: 'worker', events: { job: { concurrency: 3 } } } }));
    const shop = await rig.connect();
    const replies = Promise.all([1, 2, 3].map((n) => shop.request('worker', 'job', n)));
    const pushed = await socket.frames.take(3);
    socket.send(JSON.stringify(pushed.map(({ id, params }) => ({ jsonrpc: '2.0', id, result: params.body * 2 }))));
    assert.deepEqual(await replies, [2, 4, 6]);
  });

  it('gets one array for a batch, without its notifications', async () => {
    await echo();
    const rpc = await openRpc(rig);
    const say = (body) => ({ to: 'echo', event: 'say', body });
    const batch = [call(1, 'hello'), call(undefined, 'send', say(0)), call(2, 'request', say('a')), call(3, 'nope')];
    const answers = await rpc.requestAdvanced(batch);
    assert.deepEqual([answers.length, answers[1].result, answers[2].error.code], [3, 'a', -32601]);
    rpc.socket.send(JSON.stringify([call(undefined, 'services')]));
    await rpc.request('services');
    assert.equal(rpc.socket.frames.all.length, 2);
  });

  it('has every call answered when the hello before it is refused', async () => {
    const rpc = await openRpc(rig);
    const answers = await rpc.requestAdvanced([call(1, 'hello', { roles: [9] }), call(2, 'services')]);
    assert.deepEqual(
      answers.map(({ error }) => error.data.code),
      ['NOT_NEEDED', 'NOT_NEEDED'],
    );
    assert.equal(await rpc.socket.closed, 1008);
  });

  it('is told why when the server closes', async () => {
    const rpc = await openRpc(rig);
    await rig.main.close();
    assert.match((await rpc.notices.next()).message, /shutting down/);
    assert.equal(await rpc.socket.closed, 1001);
  });

  it('is dropped when it answers no ping, and kept when it does', async () => {
    await rig.server({ heartbeatMs: 500 });
    const alive = await openRpc(rig);
    const silent = await openSocket(rig, undefined, { autoPong: false });
    await silent.closed;
    assert.match((await silent.frames.next()).params.message, /missed 3 heartbeats/);
    assert.deepEqual(await alive.request('services'), []);
  });
});
