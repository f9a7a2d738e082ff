import assert from 'node:assert/strict';
import { deflateRawSync } from 'node:zlib';
import { useReflexRig } from '../support/reflexes.js';
import { record } from '../wire/page-client.js';
import { openSocket } from '../wire/sockets.js';
import { startMeter } from '../support/meter.js';
import { contentOf, exampleOf, reloadProblem } from './routing-support.js';

const TEXT = 'All work and no play. '.repeat(50_000);
const uint = (n) => (n < 128 ? [n] : [(n % 128) + 128, ...uint(Math.floor(n / 128))]);

function deflated(frame, size = frame.length) {
  const packed = deflateRawSync(frame);
  return Buffer.concat([Uint8Array.of(0, 10, ...uint(size), ...uint(packed.length)), packed]);
}

describe('compress', () => {
  const rig = useReflexRig();
  const echo = (options) => rig.receiver('echo', 'say', { handler: (body) => body }, options);

  async function greeted() {
    const socket = await openSocket(rig, 'reflexmq.v1');
    socket.send(Uint8Array.of(0, ...record.call(1, 'hello', {})));
    await socket.frames.next();
    return socket;
  }
  async function assertClosedFor(frame, reason) {
    const socket = await greeted();
    socket.send(frame);
    assert.equal(await socket.closed, 1002);
    assert.match(socket.frames.all.at(-1).toString(), reason);
  }

  it('makes the store smaller, and can be removed once that mail has gone', async () => {
    const { data } = await rig.serve({}, exampleOf('storage-codecs.md', 'compress'));
    await (await rig.connect()).send('echo', 'say', TEXT, { delivery: 'persistent' });
    await rig.main.close();
    assert.ok(contentOf(data).length < TEXT.length / 4);
    rig.main = await rig.serve({}, [{ use: 'compress', options: { store: false } }], { data });
    await rig.change({}, []);
    assert.match(reloadProblem(rig.main), /needs the codec "compress"/);
    const reader = await rig.connect({ name: 'echo', events: { say: {} } });
    const message = await reader.get({}, { timeoutMs: 60_000 });
    assert.equal(message.body, TEXT);
    await message.ack();
    await rig.main.reload();
    assert.deepEqual(rig.main.reflexes(), []);
  });

  it('compresses small rows too, alone or many to a commit, and reads them after a restart', async () => {
    const { data } = await rig.serve({}, ['compress']);
    const bodies = Array.from({ length: 100 }, (_, index) => TEXT.slice(index, index + 2000));
    const ask = (client, body, index) =>
      client.request('echo', 'say', body, { delivery: 'persistent', idempotencyKey: `key ${index}` });
    const askAll = (client, body) => Promise.all(bodies.map((one, index) => ask(client, body ?? one, index)));
    const service = await rig.receiver('echo', 'say', { handler: (body) => body, concurrency: bodies.length });
    await ask(service, bodies[0], 0);
    await askAll(service);
    await service.close();
    await rig.main.close();
    assert.ok(!contentOf(data).includes(TEXT.slice(0, 200)));
    rig.main = await rig.serve({}, ['compress'], { data });
    assert.deepEqual(await askAll(await rig.connect(), 'answered from the store'), bodies);
  });

  it('shrinks the wire in both directions, as a reload switches it on and off', async () => {
    await rig.serve({}, []);
    const meter = await startMeter(rig);
    const service = await echo({ servers: meter.url });
    async function traffic(entries) {
      await rig.change({}, entries);
      await service.services();
      const bytes = await meter.during(async () => assert.equal(await service.request('echo', 'say', TEXT), TEXT));
      return [bytes.toServer, bytes.toClient];
    }
    for (const bytes of await traffic([])) assert.ok(bytes > TEXT.length);
    for (const bytes of await traffic(['compress'])) assert.ok(bytes < TEXT.length / 10);
    for (const bytes of await traffic([{ use: 'compress', options: { wire: false } }])) assert.ok(bytes > TEXT.length);
    assert.equal(meter.links, 1);
  });

  it('leaves a frame of small messages as it is, unless the threshold is below their size', async () => {
    await rig.serve({}, []);
    const meter = await startMeter(rig);
    const service = await echo({ servers: meter.url });
    const body = TEXT.slice(0, 200);
    async function traffic(options) {
      await rig.change({}, [{ use: 'compress', options }]);
      await service.services();
      const burst = () => Promise.all(Array.from({ length: 100 }, () => service.request('echo', 'say', body)));
      return Object.values(await meter.during(burst));
    }
    for (const bytes of await traffic({})) assert.ok(bytes > 2 * 100 * body.length);
    for (const bytes of await traffic({ thresholdBytes: 100 })) assert.ok(bytes < 100 * body.length);
  });

  it('announces itself before the first deflated frame', async () => {
    await rig.serve({}, [{ use: 'compress', options: { thresholdBytes: 0 } }]);
    const socket = await openSocket(rig, 'reflexmq.v1');
    const service = { name: 'echo', events: { say: {} } };
    await (await rig.connect()).send('echo', 'say', TEXT, { delivery: 'persistent' });
    socket.send(Uint8Array.of(0, ...record.call(1, 'hello', { service })));
    const first = await socket.frames.find((frame) => frame[1] === 10 || frame.includes('compress'));
    assert.notEqual(first[1], 10);
  });

  it('closes only the connection whose small frame would inflate past the limit or past its claim', async () => {
    await rig.serve({}, [{ use: 'compress' }], { limits: { bodyBytes: 1000 } });
    const service = await echo();
    const large = Buffer.alloc(8 * 1024 * 1024);
    await assertClosedFor(deflated(large), /at most \d+ bytes/);
    await assertClosedFor(deflated(large, 1000), /larger than it says/);
    assert.equal(await service.request('echo', 'say', 1), 1);
  });

  it('takes a deflated frame only if compression has been on', async () => {
    await rig.serve({}, []);
    const frame = deflated(Uint8Array.of(1, ...record.call(2, 'services', {})));
    await assertClosedFor(frame, /compression is not on/);
    await rig.change({}, ['compress']);
    const socket = await greeted();
    await rig.change({}, []);
    socket.send(frame);
    await socket.frames.find((answer) => answer.includes(Uint8Array.of(2, 2)));
  });

  it('leaves JSON-RPC clients with plain text', async () => {
    await rig.serve({}, ['compress']);
    await echo();
    const rpc = await openSocket(rig);
    rpc.send(
      JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'request', params: { to: 'echo', event: 'say', body: TEXT } }),
    );
    assert.deepEqual(await rpc.frames.next(), { jsonrpc: '2.0', id: 1, result: TEXT });
  });
});
