import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { promisify } from 'node:util';
import { readServerConfig } from '../../dist/server/config/index.js';
import { useReflexRig } from '../support/reflexes.js';
import { eventually, gate, needProgram, refused } from '../support/rig.js';
import { aborted, call, echoRoute, firstText, get, open, write } from './support.js';

describe('the HTTP gateway', () => {
  const rig = useReflexRig();
  const start = async (routes = [echoRoute], options = {}, event = {}) => {
    const server = await rig.server({ routes, ...options });
    return [server, await rig.receiver('desk', 'job', { concurrency: 8, handler: (body) => body, ...event })];
  };
  const post = (length, rest = '') =>
    `POST /echo HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: ${length}\r\n\r\n${rest}`;

  it('answers curl with the reply of the handler', async function () {
    const curl = needProgram(this, 'curl');
    const [{ port }] = await start();
    const args = ['-sf', '--noproxy', '*', '--json', '{"név":[1,null]}', `http://127.0.0.1:${port}/echo`];
    assert.equal((await promisify(execFile)(curl, args)).stdout, '{"név":[1,null]}');
  });

  it('passes the exact bytes on with rawBody, which only a route with a JSON body may have', async () => {
    const handler = (body) => new TextDecoder().decode(body);
    const [server] = await start([{ ...echoRoute, rawBody: true }], {}, { schema: { bytes: true }, handler });
    for (const raw of ['{ "n":  1.0 }', '']) assert.equal((await call(server, '/echo', { raw })).body, raw);
    await refused(start([{ ...echoRoute, method: 'GET', rawBody: true }]), 'INVALID_CONFIG', /rawBody/);
  });

  it('gives 404 for an unknown route, 405 for a wrong method, and keeps its own paths', async () => {
    const [server] = await start([echoRoute, { ...echoRoute, method: 'GET', path: '/:page' }]);
    assert.equal((await call(server, '/no/where')).status, 404);
    const { status, headers } = await call(server, '/echo', { method: 'PUT' });
    assert.deepEqual([status, headers.allow], [405, 'POST, GET, HEAD']);
    assert.equal((await get(server, '/healthz')).body, 'ok\n');
  });

  it('hands over parameters, the query, chosen headers and the trace, and no credentials', async () => {
    const route = { ...echoRoute, method: 'GET', path: '/orders/:id', headers: ['X-Tenant', 'constructor'] };
    const [server, desk] = await start([route]);
    const trace = { traceparent: `00-${'a'.repeat(32)}-${'b'.repeat(16)}-01`, tracestate: 'a=1' };
    const sent = { ...trace, 'x-tenant': 't', 'x-other': 'o', authorization: 'Bearer secret', cookie: 'a=b' };
    const { body, headers } = await get(server, '/orders/a%2F%C3%A9?q=x+y%3D=&id=2', sent);
    assert.deepEqual(body, { q: 'x y==', id: 'a/é' });
    assert.deepEqual([headers.traceparent, headers.tracestate], Object.values(trace));
    const expected = { ...trace, 'params.id': 'a/é', 'query.id': '2', 'query.q': 'x y==', 'http.x-tenant': 't' };
    assert.deepEqual((await desk.got.next()).headers, expected);
    for (const query of ['q=1&q=2', 'q=%FF']) assert.equal((await get(server, `/orders/1?${query}`)).status, 400);
    for (const path of ['/orders/', '/orders/%FF']) assert.equal((await get(server, path)).status, 404);
  });

  it('carries a body exactly, or refuses it', async () => {
    const [server, desk] = await start();
    const exact = ['{"__proto__":{"a":{"$bytes":"AQI="}}}', '{"$$bytes":1}', '"\\"12345678901234567890"', 'null'];
    for (const raw of [...exact, '[9007199254740991,0.12345678901234566]', '"\\ud800"', `"${'é'.repeat(200_000)}"`])
      assert.equal((await call(server, '/echo', { raw })).raw, raw);
    assert.deepEqual([...Object.values((await desk.got.next()).body)[0].a], [1, 2]);
    assert.equal((await call(server, '/echo', { raw: '\uFEFF1' })).raw, '1');
    assert.equal((await call(server, '/echo')).status, 204);
    for (const raw of ['{', '["\\\\",-9007199254740993]', Buffer.from([34, 0xff, 34]), '{"$bytes":"!"}'])
      assert.equal((await call(server, '/echo', { raw })).status, 400, raw);
    for (const raw of ['1e999', '['.repeat(5000) + ']'.repeat(5000)])
      assert.equal((await call(server, '/echo', { raw })).status, 422);
    for (const headers of [{ 'content-type': 'application/json; charset=latin1' }, { 'content-encoding': 'gzip' }])
      assert.equal((await call(server, '/echo', { body: 1, headers })).status, 415);
  });

  it('gives each failure a fitting status', async () => {
    const routes = [echoRoute, { ...echoRoute, path: '/nobody', service: 'nobody' }];
    const server = await rig.serve({ judge: `return { onMessage: ({ body }) => body.verdict };` }, undefined, {
      routes: [...routes, { ...echoRoute, path: '/hurry', timeoutMs: 30 }],
      limits: { arrivalGraceMs: 0 },
    });
    const handler = ({ slow }, message) => (slow ? aborted(message) : Promise.reject(new Error('no stock')));
    await rig.receiver('desk', 'job', { schema: { type: 'object' }, handler });
    const outcome = async (path, sent) => {
      const { status, body, headers } = await call(server, path, { body: sent });
      return [status, body.error.code, headers['retry-after']];
    };
    const full = { reject: 'full', code: 'CAPACITY_EXCEEDED', retryAfterMs: 2500 };
    assert.deepEqual(await outcome('/echo', { verdict: full }), [429, 'CAPACITY_EXCEEDED', '3']);
    assert.deepEqual(await outcome('/echo', { verdict: { reject: 'no', code: 'SPAM' } }), [422, 'SPAM', undefined]);
    assert.deepEqual(await outcome('/echo', 1), [422, 'INVALID_BODY', undefined]);
    assert.deepEqual(await outcome('/echo', {}), [500, 'HANDLER_FAILED', undefined]);
    assert.deepEqual(await outcome('/nobody', {}), [503, 'NO_ADDRESSEE', '1']);
    assert.deepEqual(await outcome('/hurry', { slow: true }), [504, 'TIMEOUT', undefined]);
  });

  it('sends and broadcasts with 202, and runs a repeated Idempotency-Key once', async () => {
    const verbs = ['send', 'broadcast'].map((verb) => ({ ...echoRoute, path: `/${verb}`, verb }));
    const [server, desk] = await start([echoRoute, ...verbs]);
    const headers = { 'idempotency-key': 'order-17' };
    for (const body of ['first', 'again']) assert.equal((await call(server, '/echo', { body, headers })).body, 'first');
    const sent = await call(server, '/send', { body: 'sent', headers: { 'reflexmq-sticky': 'cart' } });
    const [, second] = await desk.got.take(2);
    assert.deepEqual([sent.status, sent.body.id, second.headers['reflexmq-sticky']], [202, second.id, 'cart']);
    assert.equal((await call(server, '/broadcast', { body: 1 })).body.copies, 1);
  });

  it('aborts the request of a caller that hangs up, unless it may come again with its key', async () => {
    const release = gate();
    const handler = (body, message) =>
      body === 'keyed' ? release.then(() => message.signal.aborted) : aborted(message);
    const [server, desk] = await start(undefined, {}, { handler });
    const headers = { 'idempotency-key': 'k' };
    const keyed = open(server, '/echo', { headers }).end('"keyed"');
    await desk.got.next();
    keyed.destroy();
    const plain = open(server, '/echo').end('1');
    const message = await desk.got.next();
    plain.destroy();
    await aborted(message);
    release.resolve();
    assert.equal((await call(server, '/echo', { body: 'keyed', headers })).body, false);
  });

  it('answers respond-async with a URL that has the result later', async () => {
    const release = gate();
    const handler = (body) => (body === 'bad' ? Promise.reject(new Error('no')) : release.then(() => body));
    const [server, desk] = await start(undefined, {}, { handler, retry: { attempts: 1 } });
    const { status, headers, body } = await call(server, '/echo', { body: 7, headers: { prefer: 'respond-async' } });
    assert.deepEqual([status, headers.location], [202, `/results/${body.id}`]);
    await desk.got.next();
    assert.equal((await get(server, body.url)).status, 202);
    assert.equal((await get(server, `${body.url}/status`)).body.state, 'running');
    const waiting = get(server, body.url, { prefer: 'wait=15' });
    release.resolve();
    assert.equal((await waiting).body, 7);
    assert.equal((await get(server, '/results/none.1')).status, 404);

    const prefer = 'respond-async, wait=15';
    assert.equal((await call(server, '/echo', { body: 8, headers: { prefer } })).body, 8);
    assert.equal((await call(server, '/echo', { body: 'bad', headers: { prefer } })).status, 500);
    const origins = desk.got.all.map(({ id }) => id.split('.')[0]);
    assert.equal(new Set(origins).size, 3, 'one anonymous caller could guess the URL of another');
  });

  it('refuses a large body before it has arrived, and gives up on a slow one', async () => {
    const [server] = await start(undefined, { limits: { bodyBytes: 1000 }, gateway: { receiveMs: 300 } });
    assert.match(await firstText(write(server, post(1001))), /^HTTP\/1.1 413.*limits\.bodyBytes/s);
    const chunked = open(server, '/echo');
    chunked.write(' '.repeat(1001));
    assert.equal((await chunked.answer).status, 413);
    assert.match(await firstText(write(server, post(10, '1'))), /^HTTP\/1.1 408/);
  });

  it('bounds the calls and bytes in progress, and has room again when they end', async () => {
    const release = gate();
    const gateway = { calls: 3, bufferBytes: 1000 };
    const [server, desk] = await start(undefined, { gateway }, { handler: () => release });
    const held = [call(server, '/echo', { body: 'x'.repeat(600) })];
    await desk.got.next();
    assert.match((await call(server, '/echo', { body: 'x'.repeat(600) })).body.error.message, /gateway\.bufferBytes/);
    held.push(call(server, '/echo'), call(server, '/echo'));
    await desk.got.take(2);
    const { status, headers } = await call(server, '/echo');
    assert.deepEqual([status, headers['retry-after']], [429, '1']);
    release.resolve();
    await Promise.all(held);
    assert.equal((await call(server, '/echo', { body: 'x'.repeat(900) })).status, 204);
  });

  it('answers pipelined calls in order, and holds nothing for those that are given up', async () => {
    const handler = (body, message) => (body === 0 ? aborted(message) : body);
    const [server, desk] = await start(undefined, { gateway: { calls: 2 } }, { handler });
    const abandoned = write(server, post(1, '0').repeat(5));
    await desk.got.next();
    abandoned.destroy();
    await eventually(async () => (await desk.services('desk'))[0].events.job.running === 0);
    let answers = '';
    for await (const chunk of write(server, [1, 2, 3].map((body) => post(1, body)).join('')))
      if ((answers += chunk).split('HTTP/1.1').length === 4) break;
    assert.match(answers, /\n1HTTP.*\n2HTTP.*\n3$/s);
  });

  it('finishes a running call when the server shuts down, and turns new ones away', async () => {
    const release = gate();
    const [server, desk] = await start(undefined, { shutdownMs: 10_000 }, { handler: () => release });
    const running = call(server, '/echo');
    await desk.got.next();
    const closed = server.close();
    assert.equal((await call(server, '/echo')).status, 503);
    release.resolve('done');
    assert.equal((await running).body, 'done');
    await closed;
  });

  it('leaves ordinary requests to an app that it is embedded in', async () => {
    const app = createServer((_, response) => response.end('app'));
    await once(app.listen(0, '127.0.0.1'), 'listening');
    rig.later(() => app.close());
    const [server] = await start(undefined, { server: app, path: '/mq' });
    assert.equal((await call(server, '/mq/echo', { body: 1 })).body, 'app');
  });

  it('answers the requests that such an app hands it, under its path', async () => {
    const app = createServer((request, response) => server.handle(request, response) || response.end('app'));
    await once(app.listen(0, '127.0.0.1'), 'listening');
    rig.later(() => app.close());
    const [server] = await start(undefined, { server: app, path: '/mq' });
    assert.equal((await call(server, '/mq/echo', { body: 1 })).body, 1);
    assert.equal((await call(server, '/echo', { body: 1 })).body, 'app');
    const { url } = (await call(server, '/mq/echo', { body: 2, headers: { prefer: 'respond-async' } })).body;
    assert.equal((await get(server, url, { prefer: 'wait=15' })).body, 2);
  });

  it('names a service and an event after a module, and explains a route that cannot work', async () => {
    const { routes } = await readServerConfig(undefined, { routes: [{ path: '/a', module: 'functions/hello.js' }] });
    assert.deepEqual([routes[0].service, routes[0].event], ['functions/hello', 'default']);
    const mistakes = [
      [[{ path: '/a' }], /needs a "service"/],
      [[{ ...echoRoute, path: '/console/x' }], /answers itself/],
      [[{ ...echoRoute, path: 'echo' }], /must be a path/],
      [[{ ...echoRoute, headers: ['Cookie'] }], /never passed on/],
      [['/:a', '/:b'].map((path) => ({ ...echoRoute, path })), /same calls as "routes\[0\]"/],
    ];
    for (const [routes, why] of mistakes) await refused(readServerConfig(undefined, { routes }), 'INVALID_CONFIG', why);
  });
});
