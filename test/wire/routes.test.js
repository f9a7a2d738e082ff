import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ask, temporaryFolder } from '../support/processes.js';
import { Arrivals, eventually, range, refused, useRig } from '../support/rig.js';
import { record, speak } from './page-client.js';
import { openSocket } from './sockets.js';

const MB = 1e6;

describe('a connection with many routes', () => {
  const rig = useRig();
  /** A different route to the same service for each number. */
  const short = (n) => ({ names: ['box', `é-${n}`] });
  const long = (n) => ({ names: ['box', `${n}`.padEnd(250, '-')] });

  async function sendAll(sender, numbers, to = short) {
    for (let from = 0; from < numbers.length; from += 1000) {
      const send = (n) => sender.send(to(n), 'job', n, { delivery: 'transient', until: 'processed' });
      await Promise.all(numbers.slice(from, from + 1000).map(send));
    }
  }

  function assertEachHasItsRoute({ got }, numbers, to = short) {
    assert.deepEqual(
      got.all.map((message) => [message.body, message.to]),
      numbers.map((n) => [n, to(n)]),
    );
  }

  /** Resolves to the Route records that a receiver gets. It has a new one whenever its sender has described one. */
  async function watchRoutes() {
    await rig.server({ heartbeatMs: 60_000 });
    const records = new Arrivals();
    const send = speak(await openSocket(rig, 'reflexmq.v1'), (one) => {
      if (one.kind === 'message') send(record.ack(one.tag, 1));
      else records.push(one);
    });
    send(record.call(1, 'hello', { service: { name: 'box', events: { job: { concurrency: 1000 } } } }));
    await records.next();
    return () => records.all.filter(({ kind }) => kind === 'route');
  }

  it('stops describing 10,000 that it goes round, and so does the server', async () => {
    const [routes, sender] = [await watchRoutes(), await rig.connect()];
    // The server learns from the third round, since the first two each give it new routes.
    for (let round = 0; round < 3; round++) await sendAll(sender, range(10_000));
    const described = routes().length;
    await sendAll(sender, range(10_000));
    assert.equal(routes().length, described);
  });

  it('makes a receiver keep no more than 1,024 that do not come again', async () => {
    const routes = await watchRoutes();
    await sendAll(await rig.connect(), range(3000));
    assert.deepEqual([routes().length, Math.max(...routes().map(({ number }) => number))], [3000, 1023]);
  });

  it('keeps short and long ones apart when there are more than slots', async () => {
    const box = await rig.receiver('box', 'job', { concurrency: 1000 });
    const to = (n) => (n % 20 === 0 ? long(n) : short(n));
    const numbers = range(5).flatMap((block) => range(3).flatMap(() => range(5000, block * 5000)));
    await sendAll(await rig.connect(), numbers, to);
    assertEachHasItsRoute(box, numbers, to);
  });

  it('loses neither a route nor the reason for refusing one to limits.routeBytes', async () => {
    await rig.server({ limits: { routeBytes: 100_000 } });
    const box = await rig.receiver('box', 'job', { concurrency: 1000 });
    const senders = [await rig.connect(), await rig.connect()];
    const turns = range(3).flatMap(() => senders);
    for (const sender of turns) {
      await refused(sender.send('box', 'job', 0, { keepMs: 1 }), 'INVALID_ARGUMENT', /keepMs/);
      await sendAll(sender, range(1500));
    }
    assertEachHasItsRoute(
      box,
      turns.flatMap(() => range(1500)),
    );
  });

  it('holds little of the memory of the server past limits.routeBytes, and none once it has closed', async () => {
    const nodeArgs = ['--expose-gc', '--import', new URL('../soak/probe.js', import.meta.url).href];
    const config = temporaryFolder();
    writeFileSync(join(config, 'server.json'), JSON.stringify({ limits: { routeBytes: MB } }));
    const server = await rig.process({ ipc: true, nodeArgs, config });
    const heap = () => ask(server, 'sample').then(({ heapUsed }) => heapUsed);
    const numbers = range(16_000);
    const define = async () => {
      const records = new Arrivals();
      const socket = await openSocket(rig, 'reflexmq.v1');
      const send = speak(socket, records.push);
      send(record.call(1, 'hello', {}));
      await records.next();
      for (const slot of numbers) send(record.route(slot, { verb: 'send', to: `service-${slot}`, event: 'job' }));
      send(record.call(2, 'services', {}));
      await records.find(({ kind, number }) => kind === 'result' && number === 2);
      return socket;
    };
    const before = await heap();
    const sockets = [];
    while (sockets.length < 6) sockets.push(await define());
    const growth = (await heap()) - before;
    assert.ok(growth < 27 * MB, `it holds ${growth} bytes, and with every route kept ready about 39 MB`);
    for (const socket of sockets) socket.terminate();
    await eventually(async () => (await heap()) - before < 3 * MB);
  });
});
