// The rig on three servers and PostgreSQL. Each server also has a proxy before its links, and one before its database.
import { startPostgres } from '../support/postgres.js';
import { startProxy } from '../support/proxy.js';
import * as cast from './cast.js';
import { now } from './history.js';
import { Rig } from './rig.js';

const { cluster } = cast;
const HANDOVERS = ['took a partition', 'gave up a partition', 'another server of the cluster cannot be reached'];

export class ClusterRig extends Rig {
  clustered = true;
  cast = { servers: cluster.servers, receivers: [...cast.receivers, ...cluster.receivers] };
  /** Those whose failure is no process's: the links to a server, and its way to the database. */
  wires = new Map();

  /** `excess` plants a bug: the servers allow that many more copies and running handlers than the checker does. */
  constructor({ postgres, excess = 0, ...options }) {
    super(options);
    Object.assign(this, { postgres, excess, ownsPostgres: postgres === undefined });
  }

  async start() {
    this.postgres ??= await startPostgres();
    this.store = await this.postgres.createDatabase();
    for (const { name } of cluster.servers) {
      this.wires.set(`${name}-links`, { proxies: [await startProxy()] });
      this.wires.set(`${name}-database`, { proxies: [await startProxy(this.postgres.port)] });
    }
    await super.start();
  }

  async close() {
    await super.close();
    await Promise.all([...this.wires.values()].map(({ proxies }) => proxies[0].close()));
    if (this.ownsPostgres) await this.postgres?.stop();
  }

  settings() {
    return { ...super.settings(), cluster: { leaseMs: cluster.leaseMs } };
  }

  reflexes() {
    if (this.workload !== 'plain') return super.reflexes();
    const quotas = Object.values(cluster.quotas).map((one) => ({ ...one, concurrency: one.concurrency + this.excess }));
    const witnessed = { event: ['vote', ...Object.keys(cluster.quotas)] };
    return [
      { use: 'limit', options: { quotas } },
      { use: 'witness', match: witnessed, options: { folder: this.folder } },
    ];
  }

  serverOptions(name, process) {
    const store = Object.assign(new URL(this.store), { port: this.#proxy(`${name}-database`).port });
    this.history.follow(process);
    return {
      args: ['--store', store.href, '--url', this.#proxy(`${name}-links`).url],
      env: { CHAOS_PROCESS: process },
    };
  }

  pointAt(party, port) {
    super.pointAt(party, port);
    this.#proxy(`${party.name}-links`).retarget(port);
  }

  /** A busy machine moves partitions without any fault of ours, and only the log tells of that. */
  serverEnded({ process }, logs) {
    this.history.finish(process);
    for (const { time, msg = '' } of logs) {
      const at = time - Date.now() + now();
      if (HANDOVERS.includes(msg)) this.record('handover', { at: at - cluster.leaseMs, until: at });
      if (msg.includes('lost its lease')) this.record('lapse', { at: at - cluster.leaseMs, until: at });
      if (msg === 'took a partition') this.record('took', { at, owner: process });
    }
  }

  /** Each client prefers another server, so that most mail crosses two or three. */
  clientOptions(servers, index) {
    const first = index % servers.length;
    return { servers: [...servers.slice(first), ...servers.slice(0, first)], copies: cluster.copies + this.excess };
  }

  #proxy(wire) {
    return this.wires.get(wire).proxies[0];
  }
}
