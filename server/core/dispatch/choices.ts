import { Lru } from '../../../sdk/base/lru.js';
import type { Validator } from '../../schema/validator.js';
import type { Consumer } from '../model/consumer.js';
import type { Copy } from '../model/copy.js';
import type { Choices } from '../model/policy.js';
import { exclusionKey } from '../model/queue.js';
import { type Checking, isAllowed, refusersAmong } from '../queues/candidates.js';

/** Which schemas refuse a body is up to its sender, so the sets of them could be very many. */
const MAX_POOLS = 64;

/** By an address's available consumers: their schemas, and those of them that are left when some schemas refuse. */
const known = new WeakMap<readonly Consumer[], { schemas: Validator[]; pools: Lru<string, readonly Consumer[]> }>();

function knownOf(available: readonly Consumer[]) {
  if (!known.has(available)) {
    const schemas = [...new Set(available.flatMap(({ validator }) => validator ?? []))];
    known.set(available, { schemas, pools: new Lru(MAX_POOLS) });
  }
  return known.get(available)!;
}

/** The schemas at the copy's address that refuse it, and that of `refuser` in any case. */
export function refusingSchemas(copy: Copy, refuser?: Consumer): Validator[] | Checking {
  const own = refuser?.validator;
  const schemas = knownOf(copy.queue.address.available).schemas.filter((schema) => schema !== own);
  const others = refusersAmong(copy, schemas);
  return own === undefined || others instanceof Promise ? others : [own, ...others];
}

export function choicesFor(copy: Copy): Choices | Checking {
  const { queue } = copy;
  const { available, opensSessions } = queue.address;
  const { pools } = knownOf(available);
  const refusing = refusingSchemas(copy);
  if (refusing instanceof Promise) return refusing;
  const key = exclusionKey(refusing);
  const pool = pools.get(key) ?? available.filter(({ validator }) => !refusing.includes(validator!));
  pools.set(key, pool);
  const has = (consumer: Consumer) =>
    (!opensSessions || consumer.service.takesSessions) && queue.isFor(consumer) && isAllowed(copy, consumer);
  return { copy, pool, has };
}
