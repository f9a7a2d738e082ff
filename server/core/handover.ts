import { setTimeout as sleep } from 'node:timers/promises';
import { now } from '../../sdk/base/time.js';
import { Span } from '../../sdk/protocol/bytes.js';
import { failure } from '../../sdk/protocol/errors.js';
import { pack, unpack } from '../../sdk/protocol/frames.js';
import type { Claim } from './dispatch/suspensions.js';
import type { Leased } from './model/copy.js';
import type { Message } from './model/message.js';
import type { Service } from './model/service.js';
import type { Partition } from './partition.js';

/** The row of `totals` with the claims that the last owner has left. */
const CLAIMS_KEY = 'claims';
/** How long all handlers are waited for. Most end in this time, which spares their mail a second delivery. */
const SETTLE_MS = 500;
const POLL_MS = 10;

const UNSTARTED = failure('DISCONNECTED', 'the server stopped before this request had started');

/**
 * Starts nothing new in the partitions, and resolves once nothing runs that their next owners could not take over, or
 * at `deadline`. `isBusy` names anything else that is worth waiting for.
 */
export async function quiesce(
  cores: readonly Partition[],
  deadline: number,
  isStuck: (service: Service) => boolean,
  isBusy = () => false,
): Promise<void> {
  const settledAt = now() + SETTLE_MS;
  const isWorking = (service: Service) =>
    service.isHeldUp ||
    (service.leases.size > 0 &&
      !isStuck(service) &&
      (now() < settledAt || fixedLeases(service).length > 0 || hasTransientMail(service)));
  const hasWork = ({ leases, registry, stopped }: Partition) =>
    !stopped && (leases.replyChecks.size > 0 || [...registry.services.values()].some(isWorking));
  await Promise.all(cores.map((core) => core.drain()));
  await waitWhile(() => cores.some(hasWork) || isBusy(), deadline);
}

export async function waitWhile(holds: () => boolean, deadline: number): Promise<void> {
  while (holds() && now() < deadline) await sleep(POLL_MS);
}

/** Whether any transient mail is open that the service could have. */
export function hasTransientMail({ consumers }: Service): boolean {
  return consumers.some(({ addresses }) => [...addresses].some(({ transient }) => transient > 0));
}

/** The leases that a next owner could not take over, or whose caller is waiting. */
export function fixedLeases({ leases, attachment }: Service): Leased[] {
  return leases.all().filter(({ message: { route } }) => !attachment?.mayReturn || !route.stored || route.request);
}

/** Stops the partition, and leaves its next owner word of who is running what, and of recent starts. */
export async function handOver(core: Partition): Promise<void> {
  const { committer, conditions, lanes, registry, suspensions } = core;
  core.draining = core.stopped = true;
  conditions.check();
  for (const lane of lanes.byOrigin.values())
    for (const message of lane.messages.filter(isUnstartedRequest)) returnToSender(core, message);
  core.quotas.saveStarts();
  const claims = suspensions.claims(registry.services.values());
  if (claims.length > 0) {
    const row = { table: 'totals', key: CLAIMS_KEY, value: pack(claims).toBytes() } as const;
    committer.putWhenRoom(row.table, row.key, { bytes: row.value.length, rows: () => [row] });
  }
  await committer.flush();
}

/** Reads and deletes what `handOver` has written. Without it, mail is handed out again as after a crash. */
export async function takeClaims({ committer, damaged }: Partition): Promise<Claim[]> {
  const [value] = await committer.journal.read('totals', [CLAIMS_KEY]);
  if (value !== undefined) committer.put('totals', CLAIMS_KEY, undefined);
  return damaged.parse('totals', CLAIMS_KEY, value, (bytes) => unpack(Span.of(bytes)) as Claim[]) ?? [];
}

function isUnstartedRequest(message: Message): boolean {
  const { route, details } = message;
  if (!route.request || route.stored || details?.forward !== undefined || details?.answered) return false;
  return message.copies().every(({ state, history }) => state === 'queued' && history === 'fresh');
}

function returnToSender({ outcomes }: Partition, message: Message): void {
  message.more.answered = true;
  message.route.lane.report(message.seq, { error: UNSTARTED, again: true }, false);
  for (const copy of message.copies()) outcomes.fail(copy, UNSTARTED);
}
