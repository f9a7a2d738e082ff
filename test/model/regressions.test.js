import assert from 'node:assert/strict';
import { gate } from '../support/rig.js';
import { openPartition } from './partition.js';

describe('dispatch', () => {
  let partition;
  let got;
  const open = async (hooks) => {
    got = [];
    partition = await openPartition({ delivered: (id, seq, tag) => got.push({ id, seq, tag }), ...hooks });
  };
  const send = (seq, to, event, options) =>
    partition.send('sender', seq, { verb: 'send', delivery: 'transient', to, event, ...options }, null);
  const deliveries = () => got.map(({ id, seq }) => `${seq} to ${id}`);
  afterEach(() => partition.close());

  it('goes on for a service that came to an address and left it while an async choose was deciding there', async () => {
    const choice = gate();
    await open({ choose: (seq) => (seq === 1 ? choice : undefined) });
    partition.join('first', { name: 'worker', events: { job: {} } });
    send(1, 'worker', 'job');
    partition.join('second', { name: 'worker', events: { job: {}, note: {} } });
    partition.redeclare('second', { name: 'worker', events: { note: {} } });
    choice.resolve();
    send(2, 'worker', 'note');
    await partition.rest();
    assert.deepEqual(deliveries().sort(), ['1 to first', '2 to second']);
  });

  it('gives shared mail to the best service, also when it is found on the way to later mail for another', async () => {
    await open();
    partition.join('low', { name: 'worker', events: { job: {} } });
    partition.join('high', { name: 'worker', priority: 1, events: { job: {} } });
    partition.pause('low');
    partition.pause('high');
    send(1, { id: 'low' }, 'job');
    send(2, 'worker', 'job', { priority: 5 });
    await partition.rest();
    partition.resume('low');
    partition.resume('high');
    await partition.rest();
    assert.deepEqual(deliveries(), ['2 to high', '1 to low']);
  });

  it('gives mail to an idle service while a better one waits for what a third has prefetched', async () => {
    await open();
    partition.join('quick', { name: 'worker', events: { job: {} } });
    partition.prefetch('quick', 'job', 1);
    for (const seq of [1, 2, 3]) send(seq, 'worker', 'job');
    partition.join('best', { name: 'worker', type: 'crew', priority: 1, events: { job: {} } });
    partition.join('idle', { name: 'other', type: 'crew', events: { job: {} } });
    await partition.rest();
    send(4, { type: 'crew' }, 'job');
    await partition.rest();
    assert.deepEqual(deliveries(), ['1 to quick', '2 to quick', '4 to idle']);
  });

  it('keeps a running message for a worker that loses its link again while an async onDeliver decides', async () => {
    const verdicts = [false, gate(), false];
    const [, slow] = verdicts;
    await open({ rejects: () => verdicts.shift() });
    const worker = { name: 'worker', events: { job: {} } };
    partition.join('flaky', worker);
    send(1, 'worker', 'job');
    partition.join('other', worker);
    partition.loseLink('flaky');
    partition.join('flaky', worker);
    partition.loseLink('flaky');
    slow.resolve(false);
    await partition.rest();
    partition.join('flaky', worker);
    await partition.rest();
    assert.deepEqual(deliveries(), ['1 to flaky', '1 to flaky']);
  });
});
