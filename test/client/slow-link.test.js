import assert from 'node:assert/strict';
import { useRig } from '../support/rig.js';
import { startMeter } from '../support/meter.js';

describe('a Node client on a slow link', () => {
  const rig = useRig();
  const body = new Uint8Array(200_000);
  let meter;

  // The body takes eight heartbeats to pass.
  beforeEach(async () => {
    await rig.server({ heartbeatMs: 500 });
    meter = await startMeter(rig, { bytesPerSecond: 50_000 });
  });

  it('stays connected while one large frame comes, and while one goes', async () => {
    await rig.receiver('slow', 'echo', { handler: (echoed) => echoed }, { servers: meter.url });
    assert.deepEqual(await (await rig.connect()).request('slow', 'echo', body), body);
    assert.equal(meter.links, 1);
  });

  it('gets large mail that was waiting when it connected', async () => {
    await (await rig.connect()).send('slow', 'file', body, { delivery: 'persistent' });
    const { got } = await rig.receiver('slow', 'file', {}, { servers: meter.url });
    assert.deepEqual((await got.next()).body, body);
    assert.equal(meter.links, 1);
  });
});
