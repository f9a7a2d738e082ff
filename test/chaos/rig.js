// Real servers, senders and receivers, with a proxy between each client and each server.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { removeFolder, startNode, startServer, temporaryFolder } from '../support/processes.js';
import { startProxy } from '../support/proxy.js';
import * as cast from './cast.js';
import { History, now, openRecorder } from './history.js';
import { quota } from './mixed/cast.js';
import { Party } from './party.js';
import { rooms, settings as roomSettings } from './rooms/cast.js';

const POLL_MS = 5;
const START_MS = 60_000;
const AUDIT = new URL('../audit/preload.js', import.meta.url).href;

export class Rig {
  clustered = false;
  parties = new Map();
  servers = [];
  senders = [];
  receivers = [];
  #scratch = [];
  #launches = 0;
  #allowed = 0;
  /** For each sender, what its dead processes had confirmed. */
  #inherited = new Map();

  /**
   * `folder` receives the history and the logs. `script` stands in for `reflexmq serve`. A `workload` other
   * than 'plain' takes the clients and settings in the folder of its name.
   */
  constructor({ seed, serverCount, script, workload = 'plain', folder = temporaryFolder() }) {
    Object.assign(this, { seed, serverCount, script, workload, folder });
    this.cast = { servers: cast.servers.slice(0, serverCount), receivers: cast.receivers };
    this.history = new History(folder);
    this.history.follow('rig');
    this.record = openRecorder(folder, 'rig');
  }

  async start() {
    const config = this.#scratchFolder();
    this.#configure(config);
    for (const entry of this.cast.servers) this.servers.push(this.#addServer(entry, config));
    for (const entry of this.cast.receivers) this.receivers.push(await this.#addClient('receiver.js', entry));
    for (const entry of cast.senders) this.senders.push(await this.#addClient('sender.js', entry));
    await Promise.all(this.servers.map((party) => party.start()));
    await Promise.all([...this.receivers, ...this.senders].map((party) => party.start()));
    if (!(await this.until(() => this.allOn(this.clustered ? undefined : 'main'), START_MS)))
      throw new Error('The clients did not connect.');
    const joins = this.receivers.length * rooms.length;
    if (this.workload === 'rooms' && !(await this.until(() => this.history.count('joined') === joins, START_MS)))
      throw new Error('The members did not join.');
  }

  settings() {
    // So small that mail which waits through a fault is paged out.
    return { heartbeatMs: cast.HEARTBEAT_MS, limits: { residentMessages: 200 } };
  }

  reflexes() {
    if (this.workload === 'rooms') return [{ use: 'rooms', options: { rooms: roomSettings } }];
    return this.workload === 'mixed' ? [{ use: 'limit', options: { quotas: [quota] } }] : [];
  }

  serverOptions(_name, _process) {
    return { script: this.script };
  }

  pointAt(party, port) {
    for (const proxy of party.proxies) proxy.retarget(port);
  }

  serverEnded(_party, _logs) {}

  clientOptions(servers, _index) {
    return { servers };
  }

  /** Whether every client is connected: to this server, if one is named. */
  allOn(server) {
    const states = [...this.receivers, ...this.senders].map((party) => this.history.stateOf(party.process));
    return states.every((state) => state?.is === 'open' && state.server === (server ?? state.server));
  }

  /** Lets the senders go on until `total` messages are confirmed between them. */
  allow(total) {
    this.#allowed = Math.max(this.#allowed, Math.round(total));
    for (const [index, party] of this.senders.entries()) {
      const share = Math.floor((this.#allowed + index) / this.senders.length);
      // The callback takes the error of a send to a process that has just died.
      party.running?.child.send({ quota: share - (this.#inherited.get(party.name) ?? 0) }, () => {});
    }
  }

  /** Follows the history until `condition` holds (true) or time runs out (false). Throws if a process crashes. */
  async until(condition, timeoutMs) {
    const deadline = now() + timeoutMs;
    for (;;) {
      this.history.read();
      for (const { crash } of this.parties.values()) if (crash) throw crash;
      if (condition()) return true;
      if (now() > deadline) return false;
      await sleep(POLL_MS);
    }
  }

  /** Has each server audit itself once more. One that finds a fault exits, as it would have during the run. */
  async auditServers() {
    for (const party of this.servers.filter(({ running }) => running)) {
      const passed = party.running.logged(({ msg }) => msg === 'the audit has passed', { timeoutMs: START_MS });
      party.signal('SIGUSR2');
      await passed;
    }
  }

  async close() {
    await Promise.all([...this.parties.values()].map((party) => party.kill()));
    await Promise.all(this.servers.flatMap(({ proxies }) => proxies).map((proxy) => proxy.close()));
    this.history.close();
    for (const folder of this.#scratch) removeFolder(folder);
  }

  #configure(config) {
    const write = (file, content) => writeFileSync(join(config, file), JSON.stringify(content));
    write('server.json', this.settings());
    write('reflexes.json', { directory: fileURLToPath(new URL('.', import.meta.url)), reflexes: this.reflexes() });
  }

  #scratchFolder() {
    this.#scratch.push(temporaryFolder());
    return this.#scratch.at(-1);
  }

  #add(name, hooks) {
    this.parties.set(name, new Party(name, { folder: this.folder, ...hooks }));
    return this.parties.get(name);
  }

  #addServer({ name, role }, config) {
    const data = this.#scratchFolder();
    // Each process takes a free port, because another program may have taken the last one.
    const launch = async (process) => {
      const server = await startServer({
        config,
        data,
        name,
        role,
        timeoutMs: 60_000,
        nodeArgs: ['--import', AUDIT],
        ...this.serverOptions(name, process),
      });
      this.pointAt(party, server.port);
      return server;
    };
    const ended = (_process, logs) => {
      this.pointAt(party, undefined);
      this.serverEnded(party, logs);
    };
    const party = this.#add(name, { launch, ended });
    return party;
  }

  async #addClient(script, entry) {
    const outbox = entry.diskOutbox ? this.#scratchFolder() : undefined;
    const servers = [];
    const place = this.parties.size;
    const launch = (process) => {
      this.history.follow(process);
      const seed = this.seed * 1000 + this.#launches++;
      const { folder, clustered } = this;
      const setup = JSON.stringify({
        ...entry,
        ...this.clientOptions(servers, place),
        process,
        outbox,
        seed,
        folder,
        clustered,
      });
      const path = this.workload === 'plain' ? script : `${this.workload}/${script}`;
      return startNode(new URL(path, import.meta.url), [setup], { ipc: true });
    };
    const ended = (process) => {
      this.history.finish(process);
      this.#inherited.set(entry.party, this.history.count('confirmed', entry.party));
    };
    const party = this.#add(entry.party, { launch, ended });
    for (const [index, server] of this.servers.entries()) {
      const proxy = await startProxy();
      party.proxies.push(proxy);
      server.proxies.push(proxy);
      servers.push({ ...this.cast.servers[index], url: proxy.url });
    }
    return party;
  }
}
