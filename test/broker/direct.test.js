import assert from 'node:assert/strict';
import { createCipheriv, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { pipeline } from 'node:stream';
import { nodeOnly } from '../../dist/sdk/platform/node-only.js';
import { encode } from '../../dist/sdk/protocol/encode.js';
import { throwing, useMailRig } from '../delivery/support.js';
import { startMeter } from '../support/meter.js';
import { useReflexRig } from '../support/reflexes.js';
import { bodies, eventually, range, refused } from '../support/rig.js';
import { openRpc } from '../wire/sockets.js';
import { held, untilAborted } from './support.js';

const direct = [{ service: 'worker', event: 'job' }];
const BIG = new Uint8Array(randomBytes(200_000));
const echo = (body) => body;
const ask = (shop, body, options) => shop.request('worker', 'job', body, { direct: true, ...options });

/** Asserts that one request is answered after one run, and resolves to whether its body crossed the server. */
async function crossesServer(rig, worker, options) {
  const meter = await startMeter(rig);
  const shop = await rig.connect({ servers: meter.url });
  const before = worker.got.all.length;
  const bytes = await meter.during(async () => assert.deepEqual(await ask(shop, BIG, options), BIG));
  assert.equal(worker.got.all.length, before + 1);
  return bytes.toServer + bytes.toClient > 2000;
}

/** A record as the manual describes it. With no `value` it says that its sender is ready. */
function record({ name, key }, value, nonce = 0) {
  if (value === undefined) return Buffer.concat([Buffer.from(name), Buffer.alloc(20)]);
  const cipher = createCipheriv('aes-256-gcm', Buffer.from(key, 'base64'), Buffer.alloc(12, nonce));
  const sealed = Buffer.concat([cipher.update(encode(value).toBytes()), cipher.final()]);
  const length = Buffer.alloc(4);
  length.writeUInt32LE(sealed.length);
  return Buffer.concat([Buffer.from(name), length, cipher.getAuthTag(), sealed]);
}

describe('direct requests', () => {
  const rig = useMailRig();
  async function start(handler = echo, settings, options) {
    await rig.server({ direct });
    return rig.worker(handler, settings, { direct: true, ...options });
  }
  /** Puts a proxy in front of the worker's port. */
  async function intercept(worker) {
    const { declaration } = rig.main.core.registry.services.get(worker.id);
    const proxy = await rig.proxy({ url: declaration.directPort });
    declaration.directPort = proxy.port;
    return proxy;
  }

  it('keep both bodies off the server, and bring the rest of the message as usual', async () => {
    await rig.server({ direct });
    const meter = await startMeter(rig);
    const handler = (body, { progress }) => (progress('half'), body);
    const worker = await rig.worker(handler, {}, { direct: true, servers: meter.url });
    const [shop, values] = [await rig.connect({ servers: meter.url }), []];
    const options = { headers: { a: 1 }, aliveMs: 1000, onProgress: (value) => values.push(value) };
    const bytes = await meter.during(async () => assert.deepEqual(await ask(shop, BIG, options), BIG));
    assert.ok(bytes.toServer + bytes.toClient < 2000);
    const [{ from, headers, body }] = worker.got.all;
    assert.deepEqual([from.id, headers, body, values], [shop.id, { a: 1 }, BIG, ['half']]);
  });

  it('wait for a free worker like any other, and each run once', async () => {
    const [worker, shop] = [await start(), await rig.connect()];
    const sent = [undefined, null, ...range(200)];
    assert.deepEqual(await Promise.all(sent.map((body) => ask(shop, body))), sent);
    assert.deepEqual(bodies(worker.got.all), sent);
    await rig.assertEmpty();
  });

  it('share one connection, which outlives those that fail or are aborted', async () => {
    const stuck = untilAborted();
    const handlers = { stuck, broken: throwing(new Error('broken')) };
    const handler = (body, message) => (handlers[body.is] ?? echo)(body, message);
    const [worker, shop] = [await start(handler, { concurrency: 20 }), await rig.connect()];
    const [proxy, caller] = [await intercept(worker), new AbortController()];
    const aborted = refused(ask(shop, { is: 'stuck' }, { signal: caller.signal }), 'ABORTED');
    await worker.got.next();
    const sent = range(40).map((n) => ({ n, bytes: BIG.slice(0, n * 5000) }));
    const replies = Promise.all(sent.map((body) => ask(shop, body)));
    caller.abort();
    await Promise.all([aborted, refused(ask(shop, { is: 'broken' }), 'HANDLER_FAILED')]);
    assert.deepEqual([await replies, proxy.accepted], [sent, 1]);
  });

  it("free the worker's place when their caller closes before it is asked for the body", async () => {
    const [worker, leaver, shop] = [await start(), await rig.connect(), await rig.connect()];
    const proxy = await intercept(worker);
    // Holds back the first connection, until the test carries it on.
    const relay = createServer().listen(0, '127.0.0.1');
    rig.later(() => relay.close());
    await once(relay, 'listening');
    const { declaration } = rig.main.core.registry.services.get(worker.id);
    declaration.directPort = relay.address().port;
    const left = refused(ask(leaver, 'left'), 'CLOSED');
    const [socket] = await once(relay, 'connection');
    rig.later(() => socket.destroy());
    await Promise.all([leaver.close({ timeoutMs: 0 }), left]);
    const carry = (from) => pipeline(from, connect(proxy.port, '127.0.0.1'), from, () => {});
    carry(socket);
    // A second connection would mean that only the end of the first had freed the place.
    relay.on('connection', carry);
    assert.deepEqual([await ask(shop, 'next'), bodies(worker.got.all), proxy.accepted], ['next', ['next'], 1]);
  });

  it('take a ticket once, and only with its key and within limits.bodyBytes', async () => {
    const worker = await start();
    const rpc = await openRpc(rig);
    const ticketFor = async (id) => {
      const ran = rpc.request('request', { to: 'worker', event: 'job', direct: true, body: 'not for the worker' });
      const tickets = await rpc.socket.frames.until((all) => {
        const found = all.filter(({ method }) => method === 'ticket');
        return found.length === id && found;
      });
      return [tickets.at(-1).params, ran];
    };
    const [ticket, ran] = await ticketFor(1);
    const socket = connect(ticket.port, ticket.host);
    rig.later(() => socket.destroy());
    const exchange = async (sent, expected) => {
      socket.write(sent);
      let answer;
      while ((answer = socket.read(expected.length)) === null) await once(socket, 'readable');
      assert.deepEqual(answer, expected);
    };
    const sealed = record(ticket, 'plain text');
    await exchange(record(ticket), record(ticket));
    await exchange(sealed, record(ticket, 'plain text', 1));
    assert.equal(await ran, true);
    socket.write(Buffer.concat([record(ticket), sealed]));

    const [next, ranNext] = await ticketFor(2);
    await exchange(record(next), record(next));
    socket.write(record({ name: next.name, key: ticket.key }, 'forged'));
    assert.equal(await ranNext, false);

    const [last, ranLast] = await ticketFor(3);
    await exchange(record(last), record(last));
    socket.write(record(last, new Uint8Array(rig.main.core.limits.bodyBytes)).subarray(0, 100));
    assert.equal(await ranLast, false);
    assert.deepEqual(bodies(worker.got.all), ['plain text']);
  });

  describe('go through the server, and run once,', () => {
    it('where server.json does not allow them', async () => {
      assert.ok(await crossesServer(rig, await rig.worker(echo, {}, { direct: true })));
    });

    it('to a worker that takes none', async () => {
      assert.ok(await crossesServer(rig, await start(echo, {}, { direct: false })));
    });

    it('with sticky or an idempotencyKey', async () => {
      const worker = await start();
      assert.ok(await crossesServer(rig, worker, { sticky: 'a' }));
      assert.ok(await crossesServer(rig, worker, { idempotencyKey: 'a' }));
      assert.ok(!(await crossesServer(rig, worker)));
    });

    it('where a schema checks the body or the reply', async () => {
      const worker = await start(echo, { reply: { not: { const: 1 } } });
      assert.ok(await crossesServer(rig, worker));
      await worker.addEvent('job', { schema: { type: 'string' }, handler: echo });
      await refused(ask(await rig.connect(), 1), 'INVALID_BODY');
    });

    it('to a worker whose port refuses', async () => {
      const worker = await start();
      await (await intercept(worker)).close();
      assert.ok(await crossesServer(rig, worker));
    });

    it('to a worker whose port swallows all, which is then left alone', async () => {
      const [worker, shop] = [await start(), await rig.connect()];
      const proxy = await intercept(worker);
      proxy.blackhole();
      assert.deepEqual([await ask(shop, 1), await ask(shop, 2)], [1, 2]);
      assert.deepEqual([bodies(worker.got.all), proxy.accepted], [[1, 2], 1]);
    });

    it('on a platform without them, as a browser is', async () => {
      const [worker, own] = [await start(), nodeOnly.requestDirectly];
      rig.later(() => (nodeOnly.requestDirectly = own));
      nodeOnly.requestDirectly = undefined;
      assert.ok(await crossesServer(rig, worker));
    });
  });

  it('do not run again when both links to the server break', async () => {
    const { core } = await rig.server({ direct });
    const handler = held();
    const [worker, link] = [await rig.linked(handler, {}, { direct: true }), await rig.proxy()];
    const shop = await rig.connect({ servers: link.url });
    const reply = ask(shop, 'once');
    await worker.got.next();
    link.refuse();
    link.cut();
    await eventually(() => core.registry.services.get(shop.id)?.attachment === undefined);
    await worker.vanish();
    await worker.comeBack();
    handler.open();
    link.heal();
    assert.deepEqual([await reply, worker.got.all.length], ['once', 1]);
  });

  it('do not run again when the reply is lost, and the next one connects anew', async () => {
    const handler = held();
    const [worker, shop] = [await start(handler), await rig.connect()];
    const [proxy, reply] = [await intercept(worker), ask(shop, 1)];
    await worker.got.next();
    proxy.cut();
    handler.open();
    assert.equal((await refused(reply, 'DISCONNECTED', /was handled/)).outcome, 'unknown');
    assert.equal(worker.got.all.length, 1);
    assert.deepEqual([await ask(shop, 2), bodies(worker.got.all), proxy.accepted], [2, [1, 2], 2]);
  });

  for (const code of ['ABORTED', 'TIMEOUT']) {
    it(`end with ${code} for the caller and the handler`, async () => {
      const handler = untilAborted();
      const [worker, shop, caller] = [await start(handler), await rig.connect(), new AbortController()];
      const reply = refused(ask(shop, 1, code === 'TIMEOUT' ? { timeoutMs: 500 } : { signal: caller.signal }), code);
      await worker.got.next();
      caller.abort();
      assert.equal((await handler.aborted).code, code);
      await Promise.all([reply, rig.assertEmpty()]);
      assert.equal(worker.got.all.length, 1);
    });
  }

  it('fail as others do when the handler throws or a body cannot be sent', async () => {
    const [worker, shop] = [await start(throwing(new Error('broken'))), await rig.connect()];
    await refused(ask(shop, 1), 'HANDLER_FAILED', /broken/);
    await refused(ask(shop, new Map()), 'INVALID_BODY');
    await refused(ask(shop, new Uint8Array(rig.main.core.limits.bodyBytes + 1)), 'TOO_LARGE');
    await refused(shop.send('worker', 'job', 1, { direct: true }), 'INVALID_ARGUMENT', /transient requests/);
    assert.equal(worker.got.all.length, 1);
    await worker.addEvent('job', { handler: () => new Map() });
    await refused(ask(shop, 1), 'HANDLER_FAILED', /Map/);
  });
});

describe('direct requests and reflexes', () => {
  const rig = useReflexRig();
  const worker = (handler = echo) => rig.receiver('worker', 'job', { handler }, { direct: true });
  const watching = (hook) => ({ watch: `return { ${hook}({ body }) { probe.note(body); } };` });

  for (const hook of ['onMessage', 'onAccept', 'choose', 'onDeliver']) {
    it(`shows ${hook} the body, however the worker is addressed`, async () => {
      await rig.serve(watching(hook), [{ use: 'watch', match: { service: 'worker' } }], { direct });
      const [{ id, got }, shop] = [await worker(), await rig.connect()];
      const addresses = ['worker', 'w*', { id }, {}, { names: ['other', 'worker'] }];
      for (const [n, to] of addresses.entries()) await shop.request(to, 'job', n, { direct: true });
      assert.deepEqual([await rig.notes.take(5), bodies(got.all)], [range(5), range(5)]);
    });
  }

  it('stay direct where a reflex is for others, and heed one that is loaded while they wait', async () => {
    await rig.serve(watching('onMessage'), [{ use: 'watch', match: { service: 'other' } }], { direct });
    const [one, shop] = [await worker(), await rig.connect()];
    assert.ok(!(await crossesServer(rig, one)));
    await shop.pause('worker');
    const reply = ask(shop, 'late');
    await eventually(async () => (await shop.processing('worker', 'job')).waiting === 1);
    await rig.change(watching('onMessage'));
    await shop.resume('worker');
    assert.deepEqual([await reply, rig.notes.all], ['late', ['late']]);
  });
});
