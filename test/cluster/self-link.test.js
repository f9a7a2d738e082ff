import assert from 'node:assert/strict';
import { Arrivals } from '../support/rig.js';
import { record, speak, value } from '../wire/page-client.js';
import { openSocket } from '../wire/sockets.js';
import { useCluster } from './support.js';

describe("bodies between an edge and its own server's partitions", () => {
  const rig = useCluster();

  it('stay with their messages when a recall voids a delivery on its way', async () => {
    await rig.member('a');
    const socket = await openSocket(rig, 'reflexmq.v1');
    const records = new Arrivals();
    const send = speak(socket, records.push);
    const message = (seq) => record.message(0, seq, value(`body ${seq}`));
    send(record.call(1, 'hello', { service: { name: 'worker', events: { job: { concurrency: 4 } } } }));
    await records.find(({ kind }) => kind === 'result');

    const route = record.route(0, { verb: 'send', to: 'worker', event: 'job', delivery: 'transient' });
    send(route, message(1), message(2), record.call(0, 'prefetch', { event: 'job', count: 0, recallFrom: 1 }));
    await records.find(({ kind, seq }) => kind === 'message' && seq === 2);
    send(message(3));
    await records.find(({ kind, seq }) => kind === 'message' && seq === 3);
    const delivered = records.all.filter(({ kind }) => kind === 'message').map((one) => `${one.seq}: ${one.value}`);
    assert.deepEqual(delivered, ['1: body 1', '2: body 2', '3: body 3']);
  });
});
