import type { Address } from './address.js';
import { FEW } from './cohort.js';
import { turnOf } from './queue.js';
import type { Consumer } from './service.js';

/** The dormant addresses of one consumer. Those that begin sessions are apart, as it may have room for all but them. */
export type Dormant = Record<'plain' | 'opening', Set<Address>>;

/**
 * Hides the address from its quotas if none of its services would take its mail, until one of them is woken or more
 * mail comes. A full quota would otherwise pass over it whenever it has room.
 */
export function lullIfUnwanted(address: Address): void {
  const { consumers } = address;
  if (consumers.length > FEW || consumers.some((consumer) => mayWant(consumer, address))) return;
  address.isDormant = true;
  for (const consumer of consumers) dormantLike(address, consumer).add(address);
}

export function rouse(address: Address): void {
  if (!address.isDormant) return;
  address.isDormant = false;
  for (const consumer of address.consumers) dormantLike(address, consumer).delete(address);
  for (const { head } of address.shared) if (head !== undefined) address.bulletin.announce(turnOf(head));
}

/** Its service has been woken. */
export function rouseFor({ dormant, service }: Consumer): void {
  if (dormant === undefined) return;
  dormant.plain.forEach(rouse);
  if (service.takesSessions) dormant.opening.forEach(rouse);
}

function mayWant({ service, pull, pullers }: Consumer, { opens, shared }: Address): boolean {
  if (!service.available || (opens && !service.takesSessions)) return false;
  return !pull || pullers.some((search) => search.id !== undefined || shared.some((queue) => queue.find(search)));
}

function dormantLike({ opens }: Address, consumer: Consumer): Set<Address> {
  consumer.dormant ??= { plain: new Set(), opening: new Set() };
  return opens ? consumer.dormant.opening : consumer.dormant.plain;
}
