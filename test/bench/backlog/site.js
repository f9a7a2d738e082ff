// A server with a small heap, a sender, the workers of its queues, and a bystander who watches from another process.
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'reflexmq';
import { ask, startNode, startServer, temporaryFolder } from '../../support/processes.js';
import { abandon } from '../driver.js';
import { programAt } from '../servers.js';
import { cpuUs, residentKiB } from '../usage.js';

const IN_FLIGHT = 1000;
const STALL_MS = 60_000;
const HEAP_SAMPLE_MS = 3000;
const heapProbe = new URL('../heap-probe.js', import.meta.url).href;
const schema = { type: 'object', properties: { id: { type: 'integer' }, text: { type: 'string' } }, required: ['id'] };

export const bodyOf = (id) => ({ id, text: `${id} `.padEnd(100, 'x') });

export function serve(options) {
  const profile = process.env.PROFILE ? ['--cpu-prof', `--cpu-prof-dir=${process.env.PROFILE}`] : [];
  const nodeArgs = ['--max-old-space-size=256', '--expose-gc', '--import', heapProbe, ...profile];
  return startServer({ nodeArgs, ipc: true, timeoutMs: 60_000, ...options });
}

export class Site {
  sent = 0;
  handled = 0;
  /** The worst seen by `watch`. */
  heapMB = 0;
  bystanderMs = 0;
  workers = [];
  #data = temporaryFolder();
  #onHandled = () => {};

  constructor(queues) {
    this.names = Array.from({ length: queues }, (_, n) => `archive-${n}`);
    /** The id that each queue's worker is to get next. */
    this.due = this.names.map((_, n) => n);
  }

  async start(server = serve({ data: this.#data })) {
    this.server = await server;
    this.sender = await connect({ servers: this.server.url });
  }

  get residentMB() {
    return residentKiB(this.server.child.pid, 'RssAnon') / 1000;
  }

  async stop(how = 'stop') {
    await Promise.all([this.closeWorkers(), this.sender.close(), this.bystander?.stop()]);
    this.bystander = undefined;
    await this.server[how]();
  }

  async connectWorker(n, url = this.server.url) {
    const handler = ({ id }, { headers }) => {
      if (id !== this.due[n] || headers.order !== id) abandon(`Message ${id} arrived where ${this.due[n]} was due.`);
      this.due[n] += this.names.length;
      this.handled++;
      this.#onHandled();
    };
    const events = { file: { schema, handler, concurrency: Math.ceil(256 / this.names.length) } };
    this.workers[n] = await connect({ servers: url, name: this.names[n], key: this.names[n], events });
  }

  async connectWorkers() {
    for (const n of this.names.keys()) if (this.workers[n] === undefined) await this.connectWorker(n);
  }

  /** Its schema refuses every other message. */
  untilPickyWorkerGets(id) {
    return new Promise((handler) => {
      const events = { file: { schema: { properties: { id: { const: id } } }, handler } };
      void connect({ servers: this.server.url, name: this.names[0], events }).then((worker) =>
        this.workers.push(worker),
      );
    });
  }

  async closeWorkers() {
    await Promise.all(this.workers.splice(0).map((worker) => worker.close()));
  }

  pause = () => this.sender.pause({ name: 'archive-*' });
  resume = () => this.sender.resume({ name: 'archive-*' });

  /** Sends to the queues in turn. Resolves to the rate, and the server's CPU for each. */
  fill(count, optionsOf = () => ({})) {
    const end = this.sent + count;
    const keepSending = async () => {
      for (let id; (id = this.sent) < end;) {
        this.sent++;
        const options = { headers: { order: id }, ...optionsOf(id) };
        await this.sender.send(this.names[id % this.names.length], 'file', bodyOf(id), options);
      }
    };
    return this.#time(count, () => Promise.all(Array.from({ length: IN_FLIGHT }, keepSending)));
  }

  /** The same, from `begin` until all that was sent has arrived. */
  drain(begin = this.resume) {
    return this.#time(this.sent - this.handled, () => Promise.all([begin(), this.untilHandled(this.sent)]));
  }

  untilHandled(count) {
    let seen = -1;
    const watchdog = setInterval(() => {
      if (seen === this.handled) abandon(`Only ${this.handled} of ${count} messages arrived.`);
      seen = this.handled;
    }, STALL_MS);
    return new Promise((resolve) => {
      this.#onHandled = () => this.handled >= count && resolve(clearInterval(watchdog));
      this.#onHandled();
    });
  }

  /** Notes the heap and the bystander's slowest request while `work` runs. */
  async watch(work) {
    this.bystander ??= startNode(programAt('bystander'), [this.server.url], { ipc: true });
    await ask(this.bystander, 'start');
    const result = work();
    const ended = result.then(() => true);
    for (let isOver = false; !isOver;) {
      isOver = await Promise.race([ended, sleep(HEAP_SAMPLE_MS, false)]);
      this.bystanderMs = Math.max(this.bystanderMs, await ask(this.bystander, 'stop'));
      // The probe forces a full collection, which is no pause that a user would meet.
      this.heapMB = Math.max(this.heapMB, (await ask(this.server, 'memory')).heapUsed / 1e6);
      await ask(this.bystander, 'start');
    }
    return result;
  }

  async #time(count, work) {
    const [began, cpu] = [performance.now(), cpuUs(this.server.child.pid)];
    await work();
    return { rate: count / ((performance.now() - began) / 1000), cpu: (cpuUs(this.server.child.pid) - cpu) / count };
  }
}
