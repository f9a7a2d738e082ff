import type { Address } from '../core/model/address.js';
import type { Partition } from '../core/partition.js';
import { takersOf } from './queues.js';

/** The addresses with mail, but for those of a single receiver that may be a closed tab, which nobody need look into. */
export function awaitedAddresses({ addresses, registry }: Partition): Address[] {
  const isAbandoned = ({ profile: { id } }: Address) =>
    id !== undefined && registry.services.get(id)?.hasVanished !== false;
  return [...addresses.all()].filter((address) => owedAt(address) > 0 && !isAbandoned(address));
}

/** A seed stays whether or not anybody is there, and is owed to nobody. */
function owedAt({ open, seeds }: Address): number {
  return open - (seeds?.size ?? 0);
}

export function unservedAt(address: Address): number {
  return takersOf(address.consumers).connected === 0 ? owedAt(address) : 0;
}
