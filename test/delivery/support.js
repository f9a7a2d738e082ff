// The rig, with servers whose journal can be held, broken and read, and whose counters can be seen.
import assert from 'node:assert/strict';
import { ReflexError } from 'reflexmq';
import { Partition } from '../../dist/server/core/partition.js';
import { openLmdb } from '../../dist/server/store/lmdb.js';
import { temporaryFolder } from '../support/processes.js';
import { eventually, gate, nextState, useRig } from '../support/rig.js';

export const never = () => new Promise(() => {});
export const fatal = (message = 'no use') => Object.assign(new Error(message), { retryable: false });
export const throwing = (error) => () => Promise.reject(error);

/** Takes and acknowledges all that waits for `get()`. */
export async function takeAll(service, match) {
  const messages = [];
  for (let message; (message = await service.get(match)); await message.ack()) messages.push(message);
  return messages;
}

function controlled(inner) {
  let held;
  const journal = {
    ...inner,
    failing: false,
    reads: 0,
    /** The keys that each commit has written, as `table/key`. */
    commits: [],
    /** Commits wait from now until `release`. `reached` resolves once one does. */
    hold() {
      const hold = (held = { reached: gate(), open: gate() });
      return { reached: hold.reached, release: () => hold.open.resolve((held = undefined)) };
    },
    async commit(batch, epoch) {
      held?.reached.resolve();
      await held?.open;
      if (journal.failing) throw new ReflexError('STORE_FAILED', 'the disk is full');
      journal.commits.push(batch.map(({ table, key }) => `${table}/${key}`));
      return inner.commit(batch, epoch);
    },
    read(table, keys) {
      journal.reads += keys.length;
      return inner.read(table, keys);
    },
    readBodies(keys) {
      journal.reads += keys.length;
      return inner.readBodies(keys);
    },
    async keys(table) {
      const keys = [];
      await inner.load(table, (key) => keys.push(key));
      return keys;
    },
  };
  return journal;
}

export function useMailRig() {
  const rig = useRig();
  const { server: start, connect } = rig;
  const partitions = new WeakMap();
  const acquire = Reflect.get(Partition.prototype, 'acquire');
  before(() => {
    Partition.prototype.acquire = function () {
      partitions.set(this.committer.journal.journal, this);
      return acquire.call(this);
    };
  });
  after(() => (Partition.prototype.acquire = acquire));

  return Object.assign(rig, {
    async server({ data = temporaryFolder(), ...options } = {}) {
      const journal = controlled(openLmdb(data));
      const server = await start({ ...options, data, journal });
      return Object.assign(server, { journal, options, core: partitions.get(journal) });
    },

    /** Stops the server and starts it on the same data and port. Resolves once `clients` are back. */
    async restart(...clients) {
      const { options, data, port } = rig.main;
      const back = clients.map((client) => nextState(client, 'open'));
      await rig.main.close();
      rig.main = undefined;
      await rig.server({ ...options, data, port });
      await Promise.all(back);
    },

    /** A service whose event `job` waits for `get()`. */
    mailbox: (name, settings = {}, options = {}) => connect({ name, events: { job: settings }, ...options }),

    /** A service whose event `job` goes to `handler`, by way of `.got`. */
    worker: (handler, settings = {}, options = {}) => rig.receiver('worker', 'job', { handler, ...settings }, options),

    /** Leaves a warm registration of `worker` behind. */
    async warm(options = {}, settings = {}) {
      await (await rig.worker(undefined, settings, { key: 'w', ...options })).close();
    },

    /** A worker on a link of its own, which `vanish` cuts until `comeBack`. */
    async linked(handler, settings, options) {
      const proxy = await rig.proxy(rig.main ?? (await rig.server()));
      const service = await rig.worker(handler, settings, { servers: proxy.url, ...options });
      return Object.assign(service, {
        proxy,
        async vanish() {
          const known = rig.main.core.registry.services.get(service.id);
          const noticed = nextState(service, 'connecting');
          proxy.refuse();
          proxy.cut();
          await noticed;
          await eventually(() => known.attachment === undefined);
        },
        comeBack() {
          proxy.heal();
          return nextState(service, 'open');
        },
      });
    },

    /** Resolves once so many messages wait for `worker`, as a running one does after the grace of a vanished worker. */
    async queued(count) {
      const observer = await connect();
      await eventually(async () => (await observer.processing('worker', 'job')).waiting === count);
    },

    /** Resolves once no copy is open. */
    settled: () => eventually(() => rig.main.core.capacity.copies === 0),

    /** Asserts that nothing is left of any message, in memory or on disk. */
    async assertEmpty() {
      const { core, journal } = rig.main;
      await rig.settled();
      await core.committer.flush();
      const { capacity, backlog, deadLetters, lanes, registry } = core;
      const consumers = [...registry.services.values()].flatMap((service) => service.consumers);
      const left = {
        memoryBytes: capacity.memoryBytes,
        storeBytes: capacity.storeBytes,
        leases: [...registry.services.values()].reduce((sum, { leases }) => sum + leases.size, 0),
        held: consumers.filter(({ held, heldBytes }) => held !== 0 || heldBytes !== 0).length,
        addresses: consumers.flatMap(({ addresses }) => [...addresses]).filter(isInUse).length,
        timers: backlog.timers.size,
        orderKeys: core.orderKeys.size,
        deadLetters: deadLetters.size,
        lanes: [...lanes.byOrigin.values()].filter((lane) => lane.hasMail || lane.pendingBytes !== 0).length,
      };
      for (const table of ['envelopes', 'pages', 'runs', 'ids']) left[table] = (await journal.keys(table)).length;
      assert.deepEqual(
        Object.entries(left).filter(([, count]) => count !== 0),
        [],
      );
    },
  });
}

function isInUse({ open, transient, transientBytes, requests, queues }) {
  return [open, transient, transientBytes, requests, ...queues.flatMap((queue) => [queue.open, queue.length])].some(
    Boolean,
  );
}
