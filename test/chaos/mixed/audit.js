// The end of a mixed run: waits for the mail to settle, then records what an operator can look up.
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'reflexmq';
import { failureOf, now } from '../history.js';
import { quota } from './cast.js';
import { checkMixed } from './checker.js';
import { letterOf } from './gather.js';

/** Longer than a sender waits before it clears. */
const QUIET_MS = 500;
/** Longer than a session waits for its instance after a restart. */
const PATIENCE_MS = 30_000;
const STATUSES_AT_ONCE = 100;
const GET_MS = 500;

async function withClient(rig, options, use) {
  const servers = rig.servers.map(({ running }) => running.url);
  const client = await connect({ servers, connectTimeoutMs: PATIENCE_MS, ...options });
  try {
    return await use(client);
  } finally {
    await client.close();
  }
}

async function lookUp(rig, client) {
  const letters = (await client.deadLetters({ limit: 100_000, bodies: true })).map(letterOf);
  const { queues } = await client.admin('queues', {});
  return { senders: rig.senders.map(({ process }) => process), letters, queues };
}

/** Resolves to what is left, once every message and call has ended or nothing has happened for `PATIENCE_MS`. */
async function settle(rig) {
  const { records } = rig.history;
  // Not the changes of state: a long check holds up the proxies, and the clients then reconnect.
  const activity = () => records.length - rig.history.count('state');
  for (let activeAt = now(); ;) {
    const before = activity();
    if (await rig.until(() => activity() > before, QUIET_MS)) {
      activeAt = now();
      continue;
    }
    const isLast = now() - activeAt > PATIENCE_MS;
    const left = await withClient(rig, {}, (client) => lookUp(rig, client)).catch((error) => {
      // A partition may still be on its way to a new owner.
      if (!failureOf(error) || isLast) throw error;
    });
    if (isLast) return left;
    if (left === undefined || left.queues.length > 0) continue;
    const { lost, falseClear, unanswered, untold } = checkMixed(
      [...records, { type: 'audit', ...left }],
      rig,
    ).violations;
    rig.history.read();
    if ([lost, falseClear, unanswered, untold].flat().length === 0 && activity() === before) return left;
  }
}

async function listJobs({ history }, client) {
  const ids = history.records.filter(({ call }) => call === 'result').map(({ id }) => id);
  // A lease that lapses on a busy machine fails the call, and says nothing of the job.
  const statusOf = (id, tries = 20) =>
    client.status(id).then(
      (status) => ({ id, ...status }),
      (error) =>
        error.code === 'STORE_FAILED' && tries > 0
          ? sleep(500).then(() => statusOf(id, tries - 1))
          : { id, error: failureOf(error) },
    );
  const jobs = [];
  while (ids.length > 0) jobs.push(...(await Promise.all(ids.splice(0, STATUSES_AT_ONCE).map((id) => statusOf(id)))));
  return jobs;
}

/** Counts the quota's free places by filling them: it sends one message too many, and tries to take one too many. */
async function countPlaces(worker) {
  await worker.pause({ type: 'receiver' });
  const send = () => worker.send('worker', 'limited-get', {}, { delivery: 'transient' }).catch(failureOf);
  const sends = await Promise.all(Array.from({ length: quota.capacity + 1 }, send));
  let concurrency = 0;
  while (concurrency <= quota.concurrency && (await worker.get({}, { timeoutMs: GET_MS }))) concurrency++;
  return { capacity: sends.filter(({ id }) => id).length, concurrency };
}

export async function audit(rig) {
  const left = await settle(rig);
  const jobs = await withClient(rig, {}, (client) => listJobs(rig, client));
  const places = await withClient(rig, { name: 'worker', events: { 'limited-get': {} } }, countPlaces);
  rig.record('audit', { ...left, jobs, places });
}
