// What a room's members cost when they return, stop reading or vanish, and what a page of a long history costs.
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { connect } from 'reflexmq';
import { WebSocket } from 'ws';
import { ask, startServer, temporaryFolder } from '../support/processes.js';
import { orders } from './bodies.js';
import { abandon, median } from './driver.js';
import { machine, table } from './report.js';
import { openMany } from './session.js';
import { cpuUs } from './usage.js';

const ROOM = 'news';
const IN_FLIGHT = 500;
const MAX_COST_RATIO = 1.5;
const MAX_GROWTH_MB = 5;

const { values, positionals } = parseArgs({ options: { scale: { type: 'string' } }, allowPositionals: true });
const scaled = (count) => Math.ceil(count * Number(values.scale ?? 1));
const digits = (number) => number.toLocaleString('en', { maximumSignificantDigits: 3 });

function verdict(met) {
  if (!met) process.exitCode = 1;
  return met ? 'met' : '**missed**';
}

function serve(options) {
  const config = temporaryFolder();
  const rooms = [{ match: ROOM, keep: { messages: 1_000_000, bytes: 2 ** 30 } }];
  writeFileSync(join(config, 'reflexes.json'), JSON.stringify({ reflexes: [{ use: 'rooms', options: { rooms } }] }));
  const nodeArgs = ['--expose-gc', '--import', new URL('heap-probe.js', import.meta.url).href];
  return startServer({ config, nodeArgs, ipc: true, ...options });
}

/** Publishes ids in order, and knows when every member has had them all. A gap or a repeat voids the run. */
class Audience {
  sent = 0;
  services = [];
  #behind = 0;
  #onCaughtUp;

  async add(count, url) {
    const enter = async () => {
      const service = await connect({ servers: url });
      let due = this.sent;
      const order = ({ id }) => {
        if (id !== due++) abandon(`Message ${id} arrived where ${due - 1} was due.`);
        if (--this.#behind === 0) this.#onCaughtUp?.();
      };
      await service.join(ROOM, { events: { order }, onGap: () => abandon('A member was told of a gap.') });
      return service;
    };
    this.services.push(...(await openMany(count, enter)));
  }

  /** Resolves to their positions. */
  async publish(publisher, count) {
    const [end, positions] = [this.sent + count, []];
    this.#behind += count * this.services.length;
    const keepPublishing = async () => {
      while (this.sent < end)
        positions.push((await publisher.publish(ROOM, 'order', orders.make(this.sent++))).position);
    };
    await Promise.all(Array.from({ length: IN_FLIGHT }, keepPublishing));
    return positions;
  }

  async caughtUp() {
    if (this.#behind > 0) await new Promise((resolve) => (this.#onCaughtUp = resolve));
  }

  close = () => Promise.all(this.services.map((service) => service.close()));
}

/** A member that never closes in good order. */
async function rawMember(url) {
  const socket = new WebSocket(url);
  await once(socket, 'open');
  for (const [method, params] of Object.entries({ hello: {}, join: { join: 1, room: ROOM } })) {
    socket.send(JSON.stringify({ jsonrpc: '2.0', id: method, method, params }));
    const { error } = JSON.parse((await once(socket, 'message'))[0]);
    if (error) abandon(error.message);
  }
  return socket;
}

const cases = {
  async history() {
    const server = await serve();
    const reader = await connect({ servers: server.url });
    const [audience, rows] = [new Audience(), []];
    let positions = [];
    for (const size of [scaled(10_000), scaled(1_000_000)]) {
      positions = positions.concat(await audience.publish(reader, size - audience.sent));
      const times = [];
      for (let page = 0; page < 200; page++) {
        const at = 50 + Math.floor(Math.random() * (size - 50));
        const began = performance.now();
        const messages = await reader.history(ROOM, { before: positions[at], limit: 50 });
        times.push(performance.now() - began);
        if (messages.length !== 50 || messages[49].body.id !== at - 1) abandon(`The page before ${at} is wrong.`);
      }
      rows.push([digits(size), `${digits(median(times))} ms`, `${digits(Math.max(...times))} ms`]);
    }
    await reader.close();
    await server.kill();
    return table(['A page of 50, from anywhere in a room of', 'Median', 'Slowest of 200'], rows);
  },

  async restart() {
    const [members, missed] = [scaled(5000), 200];
    const audience = new Audience();
    const first = await serve();
    await audience.add(members, first.url);
    await first.kill();
    // On another port, so that every member misses them.
    const meanwhile = await serve({ data: first.data });
    const publisher = await connect({ servers: meanwhile.url });
    await audience.publish(publisher, missed);
    await publisher.close();
    await meanwhile.kill();

    const server = await serve({ data: first.data, port: first.port });
    const began = performance.now();
    await audience.caughtUp();
    const cells = [(performance.now() - began) / 1000, cpuUs(server.child.pid) / 1e6].map((s) => `${digits(s)} s`);
    // Shows that nothing is repeated behind the last.
    await audience.publish(audience.services[0], 10);
    await audience.caughtUp();
    await audience.close();
    await server.kill();
    return table(
      ['After a kill', 'All are back and caught up in', "Server's CPU"],
      [[`${digits(members)} members, each ${missed} messages behind`, ...cells]],
    );
  },

  async absent() {
    const [tabs, count] = [scaled(2000), scaled(100_000)];
    const server = await serve();
    const audience = new Audience();
    await audience.add(10, server.url);
    async function round() {
      const cpu = cpuUs(server.child.pid);
      await audience.publish(audience.services[0], count);
      await audience.caughtUp();
      const us = (cpuUs(server.child.pid) - cpu) / count;
      const { heapUsed, external } = await ask(server, 'memory');
      return { us, mb: (heapUsed + external) / 1e6 };
    }
    await round();
    const alone = await round();
    const stopped = await rawMember(server.url);
    stopped.pause();
    for (const tab of await openMany(tabs, () => rawMember(server.url))) tab.terminate();
    const [first, , last] = [await round(), await round(), await round()];
    stopped.terminate();
    await audience.close();
    await server.kill();
    const [ratio, growth] = [last.us / alone.us, last.mb - first.mb];
    return table(
      [
        'Ten readers, and',
        `Server CPU, ≤ ${MAX_COST_RATIO}× that of the ten alone`,
        `Memory grows by, < ${MAX_GROWTH_MB} MB`,
      ],
      [
        [
          `one that has stopped reading, and ${digits(tabs)} closed tabs`,
          `${ratio.toFixed(2)}× ${verdict(ratio <= MAX_COST_RATIO)}`,
          `${growth.toFixed(1)} MB in ${digits(2 * count)} messages ${verdict(growth < MAX_GROWTH_MB)}`,
        ],
      ],
    );
  },
};

for (const name of positionals.length > 0 ? positionals : Object.keys(cases)) {
  if (!Object.hasOwn(cases, name)) abandon(`There is no case "${name}". Choose from ${Object.keys(cases).join(', ')}.`);
  console.log(`${await cases[name]()}\n`);
}
console.log(machine());
