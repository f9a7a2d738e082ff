// What many clients hold together, and what one of them may take from the rest.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { hasStoppedReading } from '../../dist/server/transport/slow-reader.js';
import { fatal, throwing, useMailRig } from '../delivery/support.js';
import { useReflexRig } from '../support/reflexes.js';
import { Arrivals, eventually, listen, range, refused } from '../support/rig.js';
import { record, speak, value } from './page-client.js';
import { openRpc, openSocket } from './sockets.js';

const MiB = 1024 * 1024;
const ofSize = (bytes) => ({ properties: { text: 'x'.repeat(bytes) } });

describe('a server that is shared', () => {
  const rig = useMailRig();

  it('stops polling when requests stop, also while one is unanswered', async () => {
    // The answer to a heartbeat would end it too.
    await rig.server({ heartbeatMs: 60_000 });
    const worker = await rig.receiver('worker', 'job', { handler: (last) => last && new Promise(() => {}) });
    const caller = await rig.connect();
    for (const _ of range(200)) await caller.request('worker', 'job', false);
    caller.request('worker', 'job', true).catch(() => {});
    await worker.got.until((got) => got.length === 201);
    await eventually(() => !process.getActiveResourcesInfo().includes('Immediate'));
    await Promise.all([caller, worker].map((one) => one.close({ timeoutMs: 0 })));
  });

  it('sends a broadcast of several times limits.outputBytes to all who read, and drops who does not', async () => {
    const { logs } = await rig.server({ limits: { outputBytes: 16 * MiB, outputStallMs: 1000 } });
    const deaf = await openRpc(rig);
    await deaf.request('hello', { service: { name: 'deaf', events: { job: {} } } });
    deaf.socket.pause();
    const sender = await rig.connect();
    await sender.send('deaf', 'job', new Uint8Array(8 * MiB), { delivery: 'transient' });
    const workers = await Promise.all(range(6).map(() => rig.worker()));
    const states = workers.map((worker) => listen(worker, 'state'));
    await sender.broadcast('worker', 'job', new Uint8Array(8 * MiB), { delivery: 'transient' });
    for (const { got } of workers) assert.equal((await got.next()).body.length, 8 * MiB);
    assert.deepEqual(
      states.flatMap(({ all }) => all),
      [],
    );
    assert.equal(logs.all.filter(({ reason }) => /limits\.outputBytes/.test(reason)).length, 1);
  });

  it('refuses declarations and watches past limits.registrationBytes, and still lets small ones in', async () => {
    const { core } = await rig.server({ limits: { registrationBytes: 100_000 } });
    const full = ['CAPACITY_EXCEEDED', /limits\.registrationBytes/];
    const rpc = await openRpc(rig);
    await rpc.request('hello', { service: { name: 'big', ...ofSize(95_000) } });
    const other = await openRpc(rig);
    await assert.rejects(other.request('hello', { service: ofSize(15_000) }), full[1]);
    await assert.rejects(rpc.request('watch', { watch: 1, match: ofSize(15_000) }), full[1]);
    const small = await rig.connect({ name: 'small' });
    await refused(small.update(ofSize(15_000)), ...full);
    await rpc.request('declare', ofSize(50_000));
    await rpc.request('watch', { watch: 1, match: ofSize(15_000) });
    await rpc.request('leave', {});
    assert.deepEqual([core.registry.bytes.held, core.registry.pendingBytes.held], [0, 0]);
  });

  it('lists no more bodies of dead letters than limits.bodyValues allows', async () => {
    await rig.server({ limits: { bodyValues: 250 } });
    const worker = await rig.worker(throwing(fatal()));
    const failed = listen(worker, 'undeliverable');
    for (const _ of range(4)) await worker.send('worker', 'job', range(100));
    await failed.take(4);
    const rpc = await openRpc(rig);
    assert.deepEqual(
      (await rpc.request('deadLetters', { bodies: true })).map(({ body }) => body),
      [range(100), range(100)],
    );
    assert.equal((await rpc.request('deadLetters', {})).length, 4);
  });

  it('awaits the receipts of no more notices than limits.deadLetters', async () => {
    const { core } = await rig.server({ limits: { deadLetters: 2 } });
    const socket = await openSocket(rig, 'reflexmq.v1');
    socket.send(Uint8Array.of(0, ...record.call(1, 'hello', {})));
    await socket.frames.next();
    const [{ attachment }] = core.registry.services.values();
    const seen = [];
    for (const index of range(5)) attachment.link.notify('undeliverable', {}, () => seen.push(index));
    await socket.frames.next();
    socket.send(Uint8Array.of(2));
    await eventually(() => seen.length > 0);
    assert.deepEqual(seen, [3, 4]);
  });
});

describe('a peer behind one large write', () => {
  const rig = useMailRig();

  it('counts as reading for as long as it takes parts of it', async () => {
    const listener = createServer().listen(0, '127.0.0.1');
    await once(listener, 'listening');
    const peer = connect(listener.address().port, '127.0.0.1').pause();
    const [socket] = await once(listener, 'connection');
    rig.later(() => [peer.destroy(), socket.destroy(), listener.close()]);
    socket.on('error', () => {}).write(Buffer.alloc(64 * MiB));
    await eventually(() => hasStoppedReading(socket, 100));
    let read = 0;
    peer.on('data', ({ length }) => (read += length) > 16 * MiB && peer.pause()).resume();
    // Asked all along, since a gap in the asking also ends the verdict.
    await eventually(() => !hasStoppedReading(socket, 100));
    assert.equal(socket.writableLength, 64 * MiB);
  });
});

describe('a server whose reflexes take their time', () => {
  const rig = useReflexRig();
  const slowMs = (ms) => `for (const end = performance.now() + ${ms}; performance.now() < end; );`;

  for (const encoding of ['binary', 'JSON-RPC']) {
    it(`answers a bystander in the middle of one costly ${encoding} frame, and keeps its order`, async () => {
      await rig.serve({ slow: `return { onMessage({ event }) { if (event === 'job') ${slowMs(4)} } };` });
      const { got } = await rig.receiver('worker', 'job', { concurrency: 200 });
      const bystander = await rig.receiver('echo', 'say', { handler: () => got.all.length });
      const route = { to: 'worker', event: 'job', delivery: 'transient' };
      const socket = await openSocket(rig, encoding === 'binary' ? 'reflexmq.v1' : undefined);
      const records = new Arrivals();
      if (encoding === 'binary') {
        const send = speak(socket, records.push);
        send(record.call(1, 'hello', {}));
        await records.next();
        send(record.route(0, { verb: 'send', ...route }), ...range(80).map((n) => record.message(0, n + 1, value(n))));
        send(record.message(0, 81, value(80)));
      } else {
        const send = (body) => ({ jsonrpc: '2.0', method: 'send', params: { ...route, body } });
        socket.send(JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'hello' }));
        await socket.frames.next();
        socket.send(JSON.stringify(range(80).map(send)));
        socket.send(JSON.stringify(send(80)));
      }
      socket.close();
      await got.until((all) => all.length > 0);
      assert.ok((await bystander.request('echo', 'say')) < 80, 'the bystander waited for the whole frame');
      assert.deepEqual(
        (await got.take(81)).map(({ body }) => body),
        range(81),
      );
    });
  }

  it('leaves a connection unread for as long as its last frame took', async () => {
    await rig.serve({ slow: `return { onMessage({ body }) { if (body === 'slow') ${slowMs(200)} } };` });
    const { got } = await rig.receiver('worker', 'job', { handler: () => void times.push(performance.now()) });
    const times = [];
    const rpc = await openRpc(rig);
    await rpc.request('hello', {});
    const start = performance.now();
    for (const body of ['slow', 'next'])
      rpc.notify('send', { to: 'worker', event: 'job', delivery: 'transient', body });
    await got.take(2);
    assert.ok(times[1] - start >= 390, `the next frame was handled after ${times[1] - start} ms`);
  });

  it('lets others in between bodies that are slow to check, also behind a reflex that is async', async () => {
    await rig.serve({ wait: `return { async onMessage() { await null; } };` });
    // Each level tries the next twice, so a check doubles with each level of the body.
    const next = { items: { $ref: '#' } };
    await rig.receiver('worker', 'job', { schema: { allOf: [next, next] } });
    const bystander = await rig.receiver('echo', 'say', { handler: () => refusals.all.length });
    const sender = await rig.connect();
    const refusals = new Arrivals();
    const body = JSON.parse('['.repeat(60) + ']'.repeat(60));
    for (const _ of range(5)) sender.send('worker', 'job', body, { delivery: 'transient' }).catch(refusals.push);
    assert.match((await refusals.next()).message, /takes longer than/);
    assert.ok((await bystander.request('echo', 'say')) < 5, 'the bystander waited for them all');
  });

  it('stops gathering envelopes once their headers are over limits.listBytes', async () => {
    await rig.serve({ count: `return { onDeliver() { probe.gate('looks').count++; } };` }, undefined, {
      limits: { listBytes: 10_000 },
    });
    const looks = Object.assign(rig.gate('looks'), { count: 0 });
    const box = await rig.connect({ name: 'box', events: { job: {} } });
    await Promise.all(range(20).map(() => box.send('box', 'job', 1, { headers: { text: 'x'.repeat(4000) } })));
    await refused(box.envelopes(), 'TOO_LARGE', /limits\.listBytes/);
    assert.equal(looks.count, 3);
  });

  it('bounds the hellos and renewals that wait for them', async () => {
    const login = `return { async onConnect({ token }) { if (token) await probe.gate('login'); return { user: 'ann' }; } };`;
    await rig.serve({ login }, undefined, { limits: { registrationBytes: 100_000, pendingCalls: 2 } });
    const [first, second, renewer] = await Promise.all(range(3).map(() => openRpc(rig)));
    const hellos = [first, second].map((rpc) => rpc.request('hello', { token: 'slow', service: ofSize(60_000) }));
    await assert.rejects(Promise.race(hellos), /wait to be admitted: limits\.registrationBytes/);
    await renewer.request('hello', {});
    const renewals = range(2).map(() => renewer.request('renew', { token: 'slow' }));
    await assert.rejects(renewer.request('renew', { token: 'slow' }), /limits\.pendingCalls/);
    rig.gate('login').resolve();
    await Promise.all([...renewals, Promise.any(hellos)]);
  });
});
