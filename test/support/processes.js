// Child processes and temporary folders, none of which outlives the process that asked for it.
import { spawn } from 'node:child_process';
import { accessSync, constants, mkdtempSync, rmSync } from 'node:fs';
import { constants as os, tmpdir } from 'node:os';
import { basename, delimiter, join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

export const root = fileURLToPath(new URL('../..', import.meta.url));
export const cli = join(root, 'dist/server/cli/reflexmq.cjs');

const children = new Set();
const folders = new Set();

process.on('exit', () => {
  // SIGKILL, because a paused process acts on no other signal.
  for (const child of children) child.kill('SIGKILL');
  for (const folder of folders) removeFolder(folder);
});
// By default these end the process without an 'exit' event.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => process.exit(128 + os.signals[signal]));

/** A new empty folder, removed at exit. */
export function temporaryFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'reflexmq-'));
  folders.add(folder);
  return folder;
}

export function removeFolder(folder) {
  folders.delete(folder);
  rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
}

/** The path of a program, or undefined. Debian puts servers in /usr/sbin, which is not on a user's PATH. */
export function findProgram(name) {
  const places = [...(process.env.PATH ?? '').split(delimiter).filter(Boolean), '/usr/sbin'];
  return places.map((place) => join(place, name)).find(isExecutable);
}

function isExecutable(path) {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/**
 * Starts a program. `logs` has an entry for each line of its stdout and stderr: the object if the line is JSON,
 * else `{ msg: line }`. `exited` resolves to `{ code, signal }` once all of that output has been read.
 */
export function startProcess(command, args, { ipc = false, env, cwd } = {}) {
  const stdio = ['ignore', 'pipe', 'pipe', ...(ipc ? ['ipc'] : [])];
  const child = spawn(command, args, { stdio, cwd, env: { ...process.env, ...env } });
  children.add(child);

  const logs = [];
  const watchers = new Set();
  const record = (line) => {
    const entry = parseLine(line);
    logs.push(entry);
    for (const watcher of watchers) watcher(entry);
  };
  for (const input of [child.stdout, child.stderr]) createInterface({ input }).on('line', record);
  child.on('error', (error) => record(error.message));

  const exited = new Promise((resolve) => {
    child.on('close', (code, signal) => {
      children.delete(child);
      resolve({ code, signal });
    });
  });

  /** An error that shows the last of the output, where the cause usually is. */
  function failure(what) {
    const tail = logs.slice(-25).map((entry) => (Object.keys(entry).length > 1 ? JSON.stringify(entry) : entry.msg));
    return new Error([`${[command, ...args].map((word) => basename(word)).join(' ')} ${what}`, ...tail].join('\n  '));
  }

  /** The first entry, past or future, that `predicate` accepts. Rejects if the process ends or time runs out. */
  function logged(predicate, { timeoutMs = 15_000 } = {}) {
    const past = logs.find(predicate);
    if (past) return Promise.resolve(past);
    return new Promise((resolve, reject) => {
      const finish = (settle, value) => {
        clearTimeout(timer);
        watchers.delete(watcher);
        settle(value);
      };
      const watcher = (entry) => predicate(entry) && finish(resolve, entry);
      const timer = setTimeout(() => finish(reject, failure(`did not log ${predicate} in ${timeoutMs} ms`)), timeoutMs);
      watchers.add(watcher);
      void exited.then(({ code, signal }) => finish(reject, failure(`ended (${signal ?? code})`)));
    });
  }

  function kill() {
    child.kill('SIGKILL');
    return exited;
  }

  /** Asks it to end, and kills it if it has not within `timeoutMs`. */
  function stop({ timeoutMs = 10_000 } = {}) {
    child.kill('SIGTERM');
    child.kill('SIGCONT');
    const timer = setTimeout(() => child.kill('SIGKILL'), timeoutMs);
    return exited.finally(() => clearTimeout(timer));
  }

  return { child, logs, logged, exited, failure, stop, kill };
}

function parseLine(line) {
  try {
    return line.startsWith('{') ? JSON.parse(line) : { msg: line };
  } catch {
    return { msg: line };
  }
}

/** Starts a script, given as a path or a file URL, on the Node that runs this one. */
export function startNode(script, args = [], { nodeArgs = [], ...options } = {}) {
  const path = script instanceof URL ? fileURLToPath(script) : script;
  return startProcess(process.execPath, [...nodeArgs, path, ...args], options);
}

/**
 * Starts `reflexmq serve` and resolves once it listens: by default with the shipped config, new data and a free port.
 * `script` stands in for the command, and takes the same flags. `args` are more flags.
 */
export async function startServer(options = {}) {
  const { config = join(root, 'config'), data = temporaryFolder(), port = 0, name, role, ...rest } = options;
  const { script = cli, args = [], timeoutMs, ...nodeOptions } = rest;
  const flags = Object.entries({ config, data, port, name, role })
    .filter(([, value]) => value !== undefined)
    .flatMap(([flag, value]) => [`--${flag}`, String(value)]);
  const server = startNode(script, ['serve', ...flags, ...args], nodeOptions);
  try {
    const { url } = await server.logged((entry) => entry.msg === 'listening', { timeoutMs });
    return { ...server, url, port: Number(new URL(url).port), data };
  } catch (error) {
    await server.kill();
    throw error;
  }
}

/** Sends `message` to a process started with `ipc` and resolves to the next message from it. */
export function ask({ child, exited, failure }, message) {
  return new Promise((resolve, reject) => {
    child.once('message', resolve);
    child.send(message);
    void exited.then(({ code, signal }) => reject(failure(`ended (${signal ?? code})`)));
  });
}
