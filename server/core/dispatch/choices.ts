import { Lru } from '../../../sdk/base/lru.js';
import type { Validator } from '../../schema/validator.js';
import type { Consumer } from '../model/consumer.js';
import type { Copy } from '../model/copy.js';
import type { Choices } from '../model/policy.js';
import { exclusionKey } from '../model/queue.js';
import { isAllowed, refusalTest } from '../queues/candidates.js';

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

/** The schemas at the copy's address that refuse it, and that of `refuser` in any case. The body is decoded once. */
export function refusingSchemas(copy: Copy, refuser?: Consumer): Validator[] {
  const refuses = refusalTest(copy);
  const own = refuser?.validator;
  const others = knownOf(copy.queue.address.available).schemas.filter((schema) => schema !== own && refuses(schema));
  return own === undefined ? others : [own, ...others];
}

export function choicesFor(copy: Copy): Choices {
  const { queue } = copy;
  const { available, opensSessions } = queue.address;
  const { pools } = knownOf(available);
  const refusing = refusingSchemas(copy);
  const key = exclusionKey(refusing);
  const pool = pools.get(key) ?? available.filter(({ validator }) => !refusing.includes(validator!));
  pools.set(key, pool);
  const has = (consumer: Consumer) =>
    (!opensSessions || consumer.service.takesSessions) && queue.isFor(consumer) && isAllowed(copy, consumer);
  return { copy, pool, has };
}
