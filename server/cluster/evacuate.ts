import { setTimeout as sleep } from 'node:timers/promises';
import { now, within } from '../../sdk/base/time.js';
import { failure } from '../../sdk/protocol/errors.js';
import type { Edge } from './edge.js';
import type { Membership } from './membership.js';
import { isInternal, type Relay } from './relay.js';
import { assignPartitions } from './assignment.js';

const POLL_MS = 10;
/** Clients that come back before any partition has moved lose no request. They try within a quarter of a second. */
const RECONNECT_MS = 750;

export function hasSuccessor({ census, member }: Membership): boolean {
  return member !== undefined && census.members.some(({ id, draining }) => id !== member.id && !draining);
}

/** Sends a server's clients to the other servers once their handlers have finished, and then its partitions. */
export async function evacuate(edge: Edge, { stopping }: { stopping: boolean }): Promise<void> {
  const { host, membership, shards } = edge.cluster;
  const { config } = host;
  const deadline = now() + config.shutdownMs;
  edge.draining = true;
  const going = edge.relays.filter(({ connection }) => stopping || !isInternal(connection));
  // What a client that cannot resume is waiting for would be lost to it.
  const isBusy = ({ ended, inFlight, resumable, upstreams, connection }: Relay) =>
    ended === undefined &&
    !host.isStuck(connection.service) &&
    (inFlight.held.size > 0 || (!resumable && [...upstreams.values()].some(({ sends }) => sends.awaiting > 0)));
  await within(config.shutdownMs, Promise.allSettled(going.map((relay) => relay.stopMail())));
  // A partition that changes hands while a client is between servers costs it its requests.
  const isMoving = () =>
    assignPartitions(membership.census).some((due, number) => due !== membership.census.owners[number]!.member) ||
    going.some((relay) => relay.ended === undefined && !relay.isCurrent);
  // Whoever asked for this waits for its end.
  const asking = ({ connection }: Relay) => !stopping && connection.isCalling;
  const reason = failure('DISCONNECTED', 'the server is draining');
  let left = 0;
  while ((going.some(isBusy) || isMoving()) && now() < deadline) {
    // They get no more mail here, and a running handler may be waiting for one of them.
    if (!isMoving())
      left += edge.closeClients(reason, (relay) => relay.homes.length > 0 && !isBusy(relay) && !asking(relay));
    await sleep(POLL_MS);
  }
  left += edge.closeClients(reason, (relay) => !asking(relay));
  if (left > 0) await sleep(Math.min(RECONNECT_MS, config.shutdownMs));
  membership.draining = true;
  membership.hurry();
  await edge.conditions.until(() => shards.size === 0 || !hasSuccessor(membership));
  if (!stopping) setTimeout(() => edge.closeClients(reason), RECONNECT_MS).unref();
}
