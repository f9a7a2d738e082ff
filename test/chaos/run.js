// One run: mail and faults in steps, then time for the mail to arrive, then the verdict.
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'reflexmq';
import { check, findLost } from './checker.js';
import { ClusterRig } from './cluster-rig.js';
import { inject } from './faults.js';
import { now } from './history.js';
import { audit } from './mixed/audit.js';
import { checkMixed } from './mixed/checker.js';
import { planClusterFaults, planFaults } from './plan.js';
import { Rig } from './rig.js';
import { checkRooms, findUnseen } from './rooms/checker.js';

const checkers = { plain: check, mixed: checkMixed, rooms: checkRooms };

const STALL_MS = 30_000;
/** On a starved machine, leases can lapse one after another for a good while. */
const CLUSTER_STALL_MS = 180_000;
const RETURN_MS = 10_000;
/** Longer than a receiver rests between its looks at the spare. */
const PATIENCE_MS = 20_000;
const RECOVERY_MS = 200;
const QUIET_MS = 300;
/** The share of a step's mail that is sent at full speed, for the fault to strike. The rest trickles through it. */
const BURST = 0.6;

/** Resolves to the checker's report, with `error` if the run could not be finished. */
export async function runChaos({ seed, messages, faults, serverCount, workload, folder, onFault }) {
  const rig = new (serverCount === 3 ? ClusterRig : Rig)({ seed, serverCount, workload, folder });
  const plan = (rig.clustered ? planClusterFaults : planFaults)({ seed, faults, serverCount });
  const step = messages / (faults + 1);
  return judge(rig, async () => {
    for (const [index, fault] of plan.entries()) {
      onFault?.(fault, index);
      await strike(rig, fault, index * step, step);
    }
    await sendUpTo(rig, messages);
    return workload === 'mixed' ? audit(rig) : collect(rig);
  });
}

/** Starts the rig, plays `scenario`, stops everything and checks what happened. */
export async function judge(rig, scenario) {
  let outcome;
  try {
    await rig.start();
    outcome = await scenario();
    await rig.auditServers();
  } catch (error) {
    outcome = { error };
  } finally {
    await rig.close();
  }
  return { ...checkers[rig.workload](rig.history.records, rig), ...outcome };
}

/** Resolves once `confirmed` messages are confirmed, with up to `total` allowed. */
export async function sendUpTo(rig, total, confirmed = total) {
  const count = () => rig.history.count('confirmed');
  const stallMs = rig.clustered ? CLUSTER_STALL_MS : STALL_MS;
  rig.allow(total);
  while (count() < confirmed) {
    const before = count();
    const moved = await rig.until(() => count() > before, stallMs);
    if (!moved) throw new Error(`No send was confirmed for ${stallMs / 1000} s, after ${before} had been.`);
  }
}

async function strike(rig, fault, base, step) {
  // A failover can only be timed from a state where it is needed.
  const timed = fault.kind === 'failover' && (await rig.until(() => rig.allOn('main'), RETURN_MS));
  if (fault.after === undefined) rig.allow(base + step * BURST);
  else await sendUpTo(rig, base + step * BURST, base + step * fault.after);

  const began = now();
  const trickle = setInterval(() => {
    const elapsed = Math.min(1, (now() - began) / (fault.ms + RECOVERY_MS));
    rig.allow(base + step * (BURST + (1 - BURST) * elapsed));
  }, 10);
  try {
    await inject(rig, timed ? { ...fault, timed } : fault);
    await sleep(RECOVERY_MS);
  } finally {
    clearInterval(trickle);
  }
}

/** Resolves to how many confirmed messages are missing, once none is or nothing has arrived for `patienceMs`. */
async function drain(rig, patienceMs) {
  const arrival = (timeoutMs) => {
    const before = rig.history.count('handled');
    return rig.until(() => rig.history.count('handled') > before, timeoutMs);
  };
  for (;;) {
    // The search for missing mail reads the whole history, so it waits for a lull. That also lets late repeats show.
    while (await arrival(QUIET_MS));
    const missing = (rig.workload === 'rooms' ? findUnseen : findLost)(rig.history.records, rig).length;
    if (missing === 0 || !(await arrival(patienceMs))) return missing;
  }
}

/** Gives the mail every fair chance to arrive. */
export async function collect(rig, patienceMs = rig.clustered ? CLUSTER_STALL_MS : PATIENCE_MS) {
  const missing = await drain(rig, patienceMs);
  return { deadLetters: missing > 0 ? await listDeadLetters(rig) : [] };
}

/** The first place to look for missing mail. */
async function listDeadLetters(rig) {
  const letters = [];
  for (const server of rig.clustered ? rig.servers.slice(0, 1) : rig.servers) {
    const inspector = await connect({ servers: server.running.url });
    try {
      for (const { id, reason } of await inspector.deadLetters({ limit: 10 })) {
        letters.push({ server: server.name, id, reason });
      }
    } finally {
      await inspector.close();
    }
  }
  return letters;
}
