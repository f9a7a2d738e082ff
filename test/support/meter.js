// A loopback TCP proxy that counts bytes, and can slow them down.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { pipeline } from 'node:stream/promises';
import { setTimeout as delay } from 'node:timers/promises';

const TICK_MS = 20;

/** Its `toServer` and `toClient` count what has passed. `bytesPerSecond` bounds each direction of each link. */
export async function startMeter(rig, { bytesPerSecond } = {}) {
  const { port } = rig.main;
  const meter = { toServer: 0, toClient: 0, links: 0 };
  const step = bytesPerSecond === undefined ? Infinity : (bytesPerSecond * TICK_MS) / 1000;
  const carry = (from, to, direction) => {
    rig.later(() => from.destroy());
    async function* pass(chunks) {
      for await (const chunk of chunks) {
        meter[direction] += chunk.length;
        for (let at = 0; at < chunk.length; at += step) {
          yield chunk.subarray(at, at + step);
          if (step !== Infinity) await delay(TICK_MS);
        }
      }
    }
    pipeline(from.setNoDelay(true), pass, to).catch(() => {});
  };
  const listener = createServer((client) => {
    const server = connect(port, '127.0.0.1');
    meter.links++;
    carry(client, server, 'toServer');
    carry(server, client, 'toClient');
  });
  await once(listener.listen(0, '127.0.0.1'), 'listening');
  rig.later(() => listener.close());

  /** The bytes that pass while `action` runs. */
  async function during(action) {
    const { toServer, toClient } = meter;
    await action();
    return { toServer: meter.toServer - toServer, toClient: meter.toClient - toClient };
  }
  return Object.assign(meter, { url: `ws://127.0.0.1:${listener.address().port}`, during });
}
