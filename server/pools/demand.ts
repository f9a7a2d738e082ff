// How many workers a pool's load calls for. Pure arithmetic on what `services()` lists.
import type { EventInfo, ServiceInfo } from '../../sdk/protocol/types.js';
import type { LoadSnapshot } from './standby.js';

const sum = (numbers: number[]) => numbers.reduce((all, one) => all + one, 0);
const eventsIn = (service: ServiceInfo | undefined) => Object.values(service?.events ?? {});
const isFull = ({ sessions = 0, maxSessions = Infinity }: ServiceInfo) => sessions >= maxSessions;
const prefetched = ({ running, concurrency = 1, pull }: EventInfo) => (pull ? 0 : Math.max(running - concurrency, 0));

export const runningAt = (service: ServiceInfo | undefined) => sum(eventsIn(service).map(({ running }) => running));
export const waitingAt = (service: ServiceInfo | undefined) => sum(eventsIn(service).map(({ waiting }) => waiting));

/** Mail that any instance could take, and that none has started. */
export function waitingIn({ standbyInfo, instances }: LoadSnapshot): number {
  return waitingAt(standbyInfo) + sum(instances.flatMap(eventsIn).map(prefetched));
}

/** A pause of other instances of the service is a reason to grow. */
export function isPaused({ standbyInfo, own }: LoadSnapshot): boolean {
  return standbyInfo?.paused ?? (own.length > 0 && own.every(({ paused }) => paused));
}

function servingIn({ instances }: LoadSnapshot): ServiceInfo[] {
  return instances.filter((one) => one.status === 'active' && !one.paused && eventsIn(one).length > 0);
}

/** The snapshot without mail that waits although an instance has room, as under a quota: more would not help. */
function wantingRoom(snapshot: LoadSnapshot): LoadSnapshot {
  const { standbyInfo } = snapshot;
  const hasRoom = (event: EventInfo | undefined) => event && !event.pull && event.running < (event.concurrency ?? 1);
  const open = servingIn(snapshot).filter((one) => !isFull(one));
  const events = Object.entries(standbyInfo?.events ?? {}).filter(
    ([name]) => !open.some((one) => hasRoom(one.events[name])),
  );
  return { ...snapshot, standbyInfo: standbyInfo && { ...standbyInfo, events: Object.fromEntries(events) } };
}

/** How many instances to add to those that are connected. */
export function shortfall(snapshot: LoadSnapshot, maxQueueSize: number): number {
  if (isPaused(snapshot)) return 0;
  const serving = servingIn(snapshot);
  const wanting = wantingRoom(snapshot);
  const waiting = waitingIn(wanting);
  const forSessions = serving.some(({ sessions }) => sessions) && serving.every(isFull) ? 1 : 0;
  if (waiting <= maxQueueSize * serving.length) return forSessions;
  // No more than would start on all of it at once.
  const useful = eventsIn(wanting.standbyInfo).map((event) => Math.ceil(event.waiting / (event.concurrency ?? 1)));
  return Math.min(Math.ceil(waiting / maxQueueSize) - serving.length, Math.max(1, ...useful));
}

/** How many of these instances their work would fill, were it not spread over them all. */
export function occupancy(snapshot: LoadSnapshot, own: ServiceInfo[]): number {
  const share = (one: ServiceInfo) =>
    Math.max(0, ...eventsIn(one).map(({ running, concurrency = 1 }) => Math.min(running / concurrency, 1)));
  const holding = (instances: ServiceInfo[]) => instances.filter(({ sessions }) => sessions);
  const holders = holding(snapshot.instances);
  const spare = holders.length > 0 && holders.every(isFull) ? 1 : 0;
  const busy = Math.max(Math.ceil(sum(own.map(share))), holding(own).length + spare);
  if (!isPaused(snapshot) && waitingIn(wantingRoom(snapshot)) > 0) return own.length;
  // A quota, or a pause that misses the standby, shows only on an instance: without one the mail would start another.
  return Math.max(busy, !snapshot.standbyInfo?.paused && waitingIn(snapshot) > 0 ? 1 : 0);
}
