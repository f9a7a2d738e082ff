import assert from 'node:assert/strict';
import { Placement } from '../../dist/server/cluster/placement.js';
import { TunnelEncoding } from '../../dist/server/cluster/tunnel.js';
import { eventually } from '../support/rig.js';
import { nameIn, on, PARTITIONS, useCluster } from './support.js';

/** Mail for the name goes to one partition, mail for the id to a second, and mail with an order key to a third. */
const [name, event, laterEvent] = [nameIn([1]), nameIn([2], 'event'), nameIn([3], 'event')];
const declaration = { name, events: { [event]: {} } };
const HOMES = new Placement(PARTITIONS).homesOf(declaration).length;
const LONG = { timeoutMs: 60_000 };

describe('a get() that waits in a cluster', () => {
  const rig = useCluster();
  let calls;
  let tunnels;

  beforeEach(() => {
    [calls, tunnels] = [[], new Set()];
    TunnelEncoding.prototype.call = function (method, ...rest) {
      calls.push(method);
      tunnels.add(this);
      return call.call(this, method, ...rest);
    };
  });
  const call = Reflect.get(TunnelEncoding.prototype, 'call');
  afterEach(() => (TunnelEncoding.prototype.call = call));

  /** How many gets and probes wait at the partitions. */
  const waiting = () =>
    [...tunnels]
      .filter(({ connection }) => connection.state === 'open')
      .reduce((sum, { connection }) => sum + connection.service.gets.length, 0);

  async function startWaiting(box) {
    const getting = box.get({}, LONG);
    await eventually(() => waiting() >= HOMES);
    return { getting };
  }

  /** Lets half a second go by on the partitions, by a call that no tunnel carries. */
  async function idle(client) {
    const { id } = await client.submit('nobody', 'job', 1, { delivery: 'persistent' });
    calls.length = 0;
    await client.result(id, { timeoutMs: 500 }).catch((error) => assert.equal(error.code, 'TIMEOUT'));
  }

  it('makes no calls, and has mail from whichever partition it comes to', async () => {
    const [a, b] = await rig.pair();
    const [box, sender] = [await rig.connect(on(a, declaration)), await rig.connect(on(b))];
    for (const [to, options] of [[name], [{ id: box.id }], [{ id: box.id }, { orderKey: 'k' }]]) {
      const { getting } = await startWaiting(box);
      await idle(sender);
      assert.deepEqual(calls, []);
      const { id } = await sender.send(to, event, 1, options);
      const message = await getting;
      assert.equal(message.id, id);
      await message.ack();
      await eventually(() => waiting() === 0);
    }
  });

  it('makes no calls either for mail that it may not have yet', async () => {
    await rig.member('a');
    const [box, sender] = [await rig.connect(declaration), await rig.connect()];
    await sender.admin('pause', { match: name });
    await sender.send({ id: box.id }, event, 'held');
    const { getting } = await startWaiting(box);
    await idle(sender);
    assert.deepEqual(calls, []);
    await sender.admin('resume', { match: name });
    assert.equal((await getting).body, 'held');
  });

  it('takes one message when several partitions have one at once, and leaves the others undelivered', async () => {
    await rig.member('a');
    const [box, sender] = [await rig.connect(declaration), await rig.connect()];
    const { getting } = await startWaiting(box);
    const delivered = [];
    const sends = [name, { id: box.id }].map((to, n) =>
      sender.send(to, event, n, { until: 'delivered' }).then(() => delivered.push(n)),
    );
    const first = await getting;
    await idle(sender);
    assert.deepEqual(delivered, [first.body]);
    assert.equal((await box.get()).body, 1 - first.body);
    await Promise.all(sends);
  });

  it('gets its message from an async onDeliver, with mail in several partitions', async () => {
    await rig.member(
      'a',
      rig.running({ slow: `return { onDeliver: () => new Promise((go) => setTimeout(go, 20)) };` }),
    );
    const [box, sender] = [await rig.connect(declaration), await rig.connect()];
    const gets = [box.get({}, LONG), box.get({}, LONG)];
    await eventually(() => waiting() === 2 * HOMES);
    await Promise.all([name, { id: box.id }].map((to, n) => sender.send(to, event, n)));
    assert.deepEqual(new Set((await Promise.all(gets)).map(({ body }) => body)), new Set([0, 1]));
  });

  it('covers an event that is declared meanwhile', async () => {
    await rig.member('a');
    const [box, sender] = [await rig.connect(declaration), await rig.connect()];
    const { getting } = await startWaiting(box);
    await box.addEvent(laterEvent, {});
    await sender.send({ id: box.id }, laterEvent, 'later');
    assert.equal((await getting).body, 'later');
  });

  it('follows partitions that move', async () => {
    const a = await rig.member('a');
    const [box, sender] = [await rig.connect(on(a, declaration)), await rig.connect(on(a))];
    const { getting } = await startWaiting(box);
    await rig.member('b');
    await rig.settled(a, ['a', 'b']);
    await sender.send({ id: box.id }, event, 'moved');
    assert.equal((await getting).body, 'moved');
  });
});
