// Real servers and clients for one test at a time, all closed when it ends.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { pino } from 'pino';
import { connect, ReflexError } from 'reflexmq';
import { createServer } from 'reflexmq/server';
import { auditAll } from '../audit/watch.js';
import { findProgram, startServer, temporaryFolder } from './processes.js';
import { startProxy } from './proxy.js';

/** Things that arrive, to be awaited in order. */
export class Arrivals {
  all = [];
  #taken = 0;
  #waiting = [];

  push = (item) => {
    this.all.push(item);
    for (const wake of this.#waiting.splice(0)) wake();
  };

  /** Resolves once `holds(all)` does, to its value. */
  async until(holds) {
    while (!holds(this.all)) await new Promise((resolve) => this.#waiting.push(resolve));
    return holds(this.all);
  }

  find(predicate) {
    return this.until((all) => all.find(predicate));
  }

  /** The next `count` that have not been taken. */
  async take(count) {
    const end = (this.#taken += count);
    await this.until((all) => all.length >= end);
    return this.all.slice(end - count, end);
  }

  async next() {
    return (await this.take(1))[0];
  }
}

/** What a service emits under this name from now on. */
export function listen(service, name) {
  const arrivals = new Arrivals();
  service.on(name, arrivals.push);
  return arrivals;
}

/** For a state that no event announces: asks until `read` gives a truthy value, and resolves to that. */
export async function eventually(read, timeoutMs = 15_000) {
  for (const deadline = Date.now() + timeoutMs; ; await sleep(5)) {
    const value = await read();
    if (value) return value;
    assert.ok(Date.now() < deadline, `never held: ${read}`);
  }
}

export const range = (count, from = 0) => Array.from({ length: count }, (_, index) => from + index);
export const bodies = (messages) => messages.map(({ body }) => body);

/** A promise with its `resolve` and `reject` on it. */
export function gate() {
  const ends = {};
  return Object.assign(new Promise((resolve, reject) => Object.assign(ends, { resolve, reject })), ends);
}

/** Asserts a `ReflexError` with this code and a message that matches, and resolves to it. */
export async function refused(promise, code, pattern = /./) {
  const error = await promise.then(
    (value) => assert.fail(`expected ${code}, but it resolved to ${JSON.stringify(value)}`),
    (thrown) => thrown,
  );
  assert.ok(error instanceof ReflexError, `expected a ReflexError, got ${error?.stack}`);
  assert.equal(error.code, code, error.message);
  assert.match(error.message, pattern);
  return error;
}

/** Resolves to the service's next state of this kind. */
export function nextState(service, is, holds = () => true) {
  return new Promise((resolve) => {
    const stop = service.on('state', (state) => {
      if (state.is !== is || !holds(state)) return;
      stop();
      resolve(state);
    });
  });
}

/** The path of a program that a suite needs. Without it the suite is skipped aloud, or fails under CI. */
export function needProgram(suite, ...names) {
  const path = names.map(findProgram).find(Boolean);
  if (path) return path;
  assert.notEqual(process.env.CI, 'true', `${names[0]} is not installed`);
  console.warn(`    SKIPPED: ${names[0]} is not installed`);
  return suite.skip();
}

/** How rigs start servers. test/cluster/suites puts clusters in their place. */
export const starters = { createServer, startServer };

export function useRig() {
  const cleanups = [];
  const rig = {
    /** The first server of this test, which `connect` uses by default. */
    main: undefined,
    later: (cleanup) => cleanups.push(cleanup),

    /** A server in this process. `logs` has its log entries; `data` and `port` start it again. */
    async server(options = {}) {
      const logs = new Arrivals();
      const log = pino({ level: 'info' }, { write: (line) => logs.push(JSON.parse(line)) });
      const data = options.data ?? temporaryFolder();
      const started = await starters.createServer({ port: 0, shutdownMs: 0, log, ...options, data });
      const server = Object.assign(started, { logs, data, port: Number(URL.parse(started.url)?.port) });
      rig.later(() => server.close());
      rig.main ??= server;
      return server;
    },

    /** `reflexmq serve` in a process of its own. */
    async process(options) {
      const server = await starters.startServer(options);
      rig.later(() => server.kill());
      rig.main ??= server;
      return server;
    },

    async proxy(server = rig.main) {
      const proxy = await startProxy(server.url);
      rig.later(() => proxy.close());
      return proxy;
    },

    async connect(options = {}) {
      const service = await connect({ ...options, servers: options.servers ?? (rig.main ?? (await rig.server())).url });
      rig.later(() => service.close({ timeoutMs: 0 }));
      // Or each handler that a test makes throw would be printed.
      service.on('error', () => {});
      return service;
    },

    /** A service with one event, whose messages go to `.got` before `handler` sees them. */
    async receiver(name, event, { handler, ...settings } = {}, options = {}) {
      const got = new Arrivals();
      const record = (body, message) => {
        got.push(message);
        return handler?.(body, message);
      };
      const service = await rig.connect({ name, events: { [event]: { ...settings, handler: record } }, ...options });
      return Object.assign(service, { got });
    },
  };

  afterEach(async function () {
    const atTheEnd = auditAll();
    rig.main = undefined;
    // All at once, so that a client behind a broken link does not wait for a server that is about to go.
    await Promise.all(cleanups.splice(0).map(async (cleanup) => cleanup()));
    const problems = new Set([...atTheEnd, ...auditAll()]);
    // Not thrown, which would skip the rest of the suite.
    if (problems.size > 0) this.test.error(new Error(['The audit found:', ...problems].join('\n  ')));
  });
  return rig;
}

export const errorsIn = ({ logs }) => logs.all.filter(({ level }) => level >= 50);
