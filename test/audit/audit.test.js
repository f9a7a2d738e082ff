import assert from 'node:assert/strict';
import { openPartition } from '../model/partition.js';
import { startServer } from '../support/processes.js';
import { audit } from './audit.js';
import { auditAll } from './watch.js';

describe('the audit', () => {
  let partition;
  let core;
  let tag;
  const consumer = (id = 'worker') => core.registry.services.get(id).consumers[0];
  const address = () => [...core.addresses.all()].find(({ open }) => open > 0);

  // One message runs, one is queued, and one waits for its orderKey.
  beforeEach(async () => {
    partition = await openPartition({ delivered: (_id, _seq, given) => (tag = given) });
    ({ core } = partition);
    partition.setQuotas([{ concurrency: 2 }]);
    partition.join('worker', { name: 'worker', events: { job: {} } });
    for (const seq of [1, 2, 3]) {
      const params = { verb: 'send', to: 'worker', event: 'job', delivery: seq === 3 ? 'guaranteed' : 'transient' };
      partition.send('sender', seq, params, seq, { orderKey: seq === 2 ? undefined : 'key' });
    }
    await partition.rest();
    assert.deepEqual(audit(core), []);
  });
  afterEach(() => partition.close());

  const counters = {
    capacity: [() => core.capacity, 'copies', 'dead'],
    holding: [() => core.capacity.held, 'objectBytes', 'memoryBytes', 'storeBytes'],
    message: [() => address().main.head.message, 'open', 'kept'],
    address: [address, 'open', 'transient', 'transientBytes', 'requests', 'waiting'],
    queue: [() => address().main, 'open', 'length'],
    consumer: [consumer, 'held', 'heldBytes'],
    service: [() => consumer().service.leases, 'size'],
    quota: [() => core.quotas.all[0], 'running', 'waiting'],
  };
  for (const [part, [find, ...names]] of Object.entries(counters)) {
    it(`finds each ${part} count that is off by one`, () => {
      for (const name of names) {
        const counted = find();
        counted[name]++;
        assert.match(
          audit(core).join(),
          new RegExp(`: ${String(name)} is ${counted[name]}, and should be ${counted[name] - 1}`),
        );
        counted[name]--;
      }
    });
  }

  const deafen = () => Object.assign(core.agenda, { addService() {}, addQueue() {}, addQuota() {} });
  const missed = {
    'a handler that ends': () => partition.ack('worker', tag),
    'a worker that joins': () => partition.join('other', { name: 'worker', events: { job: {} } }),
    'a get': () => {
      partition.join('other', { name: 'worker', events: { job: { pull: true } } });
      assert.deepEqual(audit(core), []);
      partition.get('other', {});
    },
    'a quota that is lifted': () => {
      partition.setQuotas([{ concurrency: 1 }]);
      partition.join('other', { name: 'worker', events: { job: {} } });
      assert.deepEqual(audit(core), []);
      partition.setQuotas([]);
    },
  };
  for (const [what, happen] of Object.entries(missed)) {
    it(`finds the mail that waits when the dispatcher does not hear of ${what}`, async () => {
      deafen();
      happen();
      await partition.rest();
      assert.match(audit(core).join(), /waits at "job" for \{"name":"worker"\}, and service \w+ could take it/);
    });
  }

  it('finds an orderKey that is not passed on', async () => {
    core.orderKeys.release = () => [];
    partition.ack('worker', tag);
    await partition.rest();
    assert.match(audit(core).join(), /waits for an orderKey that no open message has/);
  });

  it('keeps what it found in a partition that has stopped, for the end of the test', async () => {
    core.capacity.copies++;
    await core.drain();
    core.stop();
    assert.deepEqual(auditAll(), ['capacity: copies is 4, and should be 3']);
  });

  it('ends a server process that has a fault', async () => {
    const file = (path) => new URL(path, import.meta.url).href;
    const plant = `import { Partition } from '${file('../../dist/server/core/partition.js')}';
      const { acquire } = Partition.prototype;
      Partition.prototype.acquire = function () { this.capacity.dead++; return acquire.call(this); };`;
    const nodeArgs = ['--import', file('preload.js'), '--import', `data:text/javascript,${encodeURIComponent(plant)}`];
    // It may end before it listens.
    const failed = startServer({ nodeArgs }).then(({ logged }) => logged(() => false));
    await assert.rejects(failed, /ended \(1\)[^]*capacity: dead is 1, and should be 0/);
  });
});
