// Loaded into mocha by main.js: every server that a rig starts becomes a cluster, with a database for each data folder.
import { randomBytes } from 'node:crypto';
import { Placement } from '../../../dist/server/cluster/placement.js';
import { Shard } from '../../../dist/server/cluster/shard.js';
import { sql } from '../../support/postgres.js';
import { temporaryFolder } from '../../support/processes.js';
import { starters } from '../../support/rig.js';
import { reasonToSkip } from './exceptions.js';

const { REFLEXMQ_TEST_CLUSTER: layout, REFLEXMQ_TEST_POSTGRES: postgres } = process.env;
const { createServer, startServer } = starters;
const PARTITIONS = 4;
/** Long, since the servers share a process with their clients, and a busy machine would make them lose it. */
const LEASE_MS = 30_000;
/** A test that looks inside the server looks for the mail of `worker`. */
const WORKERS = new Placement(PARTITIONS).of({ name: 'worker' }, '');

const stores = new Map();
async function storeOf(data) {
  if (!stores.has(data)) {
    const name = `suite_${randomBytes(8).toString('hex')}`;
    await sql(postgres, `create database ${name}`);
    stores.set(data, Object.assign(new URL(postgres), { pathname: name }).href);
  }
  return stores.get(data);
}

/** By store, what is to be done with each partition as it opens. */
const watchers = new Map();
const open = Reflect.get(Shard.prototype, 'open');
Shard.prototype.open = function () {
  watchers.get(this.host.config.store)?.(this);
  return open.call(this);
};

/** Puts the partitions' journals under the controls of a test's own journal, which stays empty. */
async function control(journal, store) {
  const cores = [];
  const { epoch } = await journal.acquire();
  watchers.set(store, ({ core, number }) => {
    const own = core.committer.journal.journal;
    const [commit, read] = [own.commit.bind(own), own.read.bind(own)];
    own.commit = (...args) => journal.commit([], epoch).then(() => commit(...args));
    own.read = (table, keys) => ((journal.reads += keys.length), read(table, keys));
    cores[number] = core;
  });
  journal.keys = async (table) => {
    const keys = [];
    for (const { committer } of cores) await committer.journal.journal.load(table, (key) => keys.push(key));
    return keys;
  };
  return cores;
}

/** The same part of every partition as one: numbers are added up, maps merged, and calls go to all. */
function together(parts) {
  const [first] = parts;
  if (typeof first === 'number') return parts.reduce((sum, one) => sum + one);
  if (typeof first !== 'object' || first === null) return first;
  if (first instanceof Map) {
    const merged = () => new Map([...parts, parts[WORKERS]].flatMap((map) => [...map]));
    return {
      get size() {
        return merged().size;
      },
      get: (key) => merged().get(key),
      has: (key) => merged().has(key),
      keys: () => merged().keys(),
      values: () => parts.flatMap((map) => [...map.values()]),
    };
  }
  return new Proxy(first, {
    get: (_, key) =>
      typeof first[key] === 'function'
        ? (...args) => Promise.all(parts.map((part) => part[key](...args)))
        : together(parts.map((part) => part[key])),
    set: (_, key, value) => parts.every((part) => Reflect.set(part, key, value)),
  });
}

starters.createServer = async ({ journal, ...given }) => {
  const store = await storeOf(given.data);
  const options = { ...given, store, cluster: { partitions: PARTITIONS, leaseMs: LEASE_MS } };
  const cores = journal && (await control(journal, store));
  // With a lower role it owns every partition, so all mail crosses a link.
  const ownerOptions = { ...options, name: 'owner', role: -1, port: 0, listen: true, server: undefined };
  // A route with a module would give it a pool too, without that pool's settings.
  Object.assign(ownerOptions, { pools: [], routes: [] });
  const owner = layout === 'linked' ? await createServer({ ...ownerOptions, path: undefined }) : undefined;
  const edge = await createServer(options).catch(async (error) => {
    await Promise.all([owner?.close(), journal?.close()]);
    throw error;
  });
  let closing;
  const close = () => Promise.all([edge.close(), owner?.close()]).then(() => journal?.close());
  return Object.defineProperty(
    {
      ...edge,
      reload: () => Promise.all([edge.reload(), owner?.reload()]),
      close: () => (closing ??= close()),
    },
    'core',
    { get: () => together(cores), set() {} },
  );
};

starters.startServer = async ({ data = temporaryFolder(), args = [], ...options } = {}) =>
  startServer({ ...options, data, args: [...args, '--store', await storeOf(data)] });

export const mochaHooks = {
  beforeEach() {
    if (reasonToSkip(this.currentTest.title, layout)) this.skip();
  },
};
