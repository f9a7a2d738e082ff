import { setTimeout as sleep } from 'node:timers/promises';
import { now, within } from '../../sdk/base/time.js';
import { failure } from '../../sdk/protocol/errors.js';
import { waitWhile } from '../core/handover.js';
import { isInternal } from '../operations/pre-authenticated.js';
import type { Edge } from './edge.js';
import type { Membership } from './membership.js';
import type { Relay } from './relay.js';
import { assignPartitions } from './assignment.js';

/** Clients that come back before any partition has moved lose no request. They try within a quarter of a second. */
const RECONNECT_MS = 750;

export function hasSuccessor({ census, member }: Membership): boolean {
  return member !== undefined && census.members.some(({ id, draining }) => id !== member.id && !draining);
}

/** Whether closing the client now would cost it work that it runs or waits for. */
export function isBusy({ ended, cluster, connection, inFlight, resumable, upstreams }: Relay): boolean {
  if (ended !== undefined || cluster.host.isStuck(connection.service)) return false;
  if (inFlight.held.all().some(({ route }) => !connection.mayReturn || !route.heading.stored)) return true;
  return !resumable && [...upstreams.values()].some(({ sends }) => sends.awaiting > 0);
}

/** Sends a server's clients to the other servers, and then its partitions. A busy client has until `deadline`. */
export async function evacuate(edge: Edge, deadline: number, { stopping }: { stopping: boolean }): Promise<void> {
  const { host, membership, shards } = edge.cluster;
  edge.draining = true;
  shards.deadline = deadline;
  const going = edge.relays.filter(({ connection }) => stopping || !isInternal(connection));
  await within(deadline - now(), Promise.allSettled(going.map((relay) => relay.stopMail())));
  const isEmptied = () => shards.size === 0 || !hasSuccessor(membership);
  // A partition that changes hands while a client is between servers costs it its requests.
  const isMoving = () =>
    (membership.draining && !isEmptied()) ||
    assignPartitions(membership.census).some((due, number) => due !== membership.census.owners[number]!.member) ||
    going.some((relay) => relay.ended === undefined && !relay.isCurrent);
  // Whoever asked for this waits for its end.
  const asking = ({ connection }: Relay) => !stopping && connection.isCalling;
  const reason = failure('DISCONNECTED', 'the server is draining');
  let closedAt = -Infinity;
  const isAnyLeft = () => {
    if (isMoving()) return true;
    // They get no more mail here, and a running handler may be waiting for one of them.
    if (edge.closeClients(reason, (relay) => !isBusy(relay) && !asking(relay)) > 0) closedAt = now();
    return going.some(isBusy);
  };

  // The partitions serve on meanwhile, and have the other half.
  await waitWhile(isAnyLeft, deadline - host.config.shutdownMs / 2);
  await sleep(Math.max(0, Math.min(closedAt + RECONNECT_MS, deadline) - now()));
  membership.draining = true;
  membership.hurry();
  await waitWhile(isAnyLeft, deadline);
  await edge.conditions.until(isEmptied);
  edge.closeClients(reason, (relay) => !asking(relay));
  if (!stopping) setTimeout(() => edge.closeClients(reason), RECONNECT_MS).unref();
}
