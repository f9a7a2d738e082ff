// The record of a run: a file of JSON lines for each process, named for it. A process is `party.incarnation`.
//
//   sent       { n, event, orderKey? }            before the call; `n` counts from 0 in each process
//   confirmed  { n, copies? }
//   refused    { n, code }
//   handled    { sender, n, server, attempt }     `at` is when the handler started
//   state      { is, server }
//   fault      { kind, target, until }            `at` is when it began
//
// On a cluster, `server` in `handled` is 'cluster', since the rules hold for a store. There is also:
//
//   handled       { id, event, until }            added for mail under a quota or `copies`
//   handed        { id, to }                      a server gives such mail to a process
//   acknowledged  { id }                          a server takes an answer to one of several copies
//   stored        { sender, n }                   a message with several copies is on disk
//   took          { owner }                       that process has become the owner of a partition
//   fault         { part }                        'owner', 'links' or 'database', unless it strikes a client
//   lapse         { until }                       a lease ran out
//   handover      { until }                       a partition moved, or a link between servers broke
//
// The other workloads have their own records of mail, which mixed/gather.js and rooms/checker.js list.
//
// Every record also has `type` and `at`, and once it is read, `process` and `party`.
import { closeSync, openSync, readSync, writeSync } from 'node:fs';
import { join } from 'node:path';

/** Milliseconds on the monotonic clock, which all processes of a machine share. */
export const now = () => Number(process.hrtime.bigint()) / 1e6;

/** What a record keeps of an error. Any but a `ReflexError` is a fault of the program, and is thrown again. */
export function failureOf(error) {
  if (error.name !== 'ReflexError') throw error;
  return { code: error.code, outcome: error.outcome, message: error.message };
}

const fileOf = (folder, process) => join(folder, `${process}.jsonl`);

/** The write is synchronous, so a record survives a kill -9 that comes at any time after it. */
export function openRecorder(folder, process) {
  const file = openSync(fileOf(folder, process), 'a');
  return (type, fields) => void writeSync(file, `${JSON.stringify({ type, at: now(), ...fields })}\n`);
}

/** Follows the files as they grow. */
export class History {
  records = [];
  #folder;
  #tails = new Map();
  #counts = new Map();
  #states = new Map();
  #buffer = Buffer.alloc(1 << 20);

  constructor(folder) {
    this.#folder = folder;
  }

  follow(process) {
    const file = openSync(fileOf(this.#folder, process), 'a+');
    this.#tails.set(process, { file, party: process.split('.')[0], position: 0, partial: '' });
  }

  /** Takes the last records of a process that has ended. A line that the kill cut short is left out. */
  finish(process) {
    const tail = this.#tails.get(process);
    if (!tail) return;
    this.#readTail(process, tail);
    this.#tails.delete(process);
    closeSync(tail.file);
  }

  read() {
    for (const [process, tail] of this.#tails) this.#readTail(process, tail);
  }

  close() {
    for (const process of this.#tails.keys()) this.finish(process);
  }

  /** Records of one type so far, in all or from one party. */
  count(type, party) {
    const byParty = this.#counts.get(type) ?? {};
    return party ? (byParty[party] ?? 0) : Object.values(byParty).reduce((sum, count) => sum + count, 0);
  }

  /** The latest `state` record of a process. */
  stateOf(process) {
    return this.#states.get(process);
  }

  #readTail(process, tail) {
    for (let bytes; (bytes = readSync(tail.file, this.#buffer, 0, this.#buffer.length, tail.position)) > 0;) {
      tail.position += bytes;
      const lines = (tail.partial + this.#buffer.toString('latin1', 0, bytes)).split('\n');
      tail.partial = lines.pop();
      for (const line of lines) this.#add(Object.assign(JSON.parse(line), { process, party: tail.party }));
    }
  }

  #add(record) {
    this.records.push(record);
    if (record.type === 'state') this.#states.set(record.process, record);
    if (!this.#counts.has(record.type)) this.#counts.set(record.type, {});
    const byParty = this.#counts.get(record.type);
    byParty[record.party] = (byParty[record.party] ?? 0) + 1;
  }
}
