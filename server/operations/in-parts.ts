import { ReflexError, toFailure } from '../../sdk/protocol/errors.js';
import type { Eventually } from '../core/model/policy.js';

/** For a change that is made page by page, or in several partitions: a failure leaves the parts before it done. */
export async function inParts<T>(change: Eventually<T>): Promise<T> {
  try {
    return await change;
  } catch (error) {
    throw error instanceof ReflexError ? ReflexError.from({ ...toFailure(error), outcome: 'unknown' }) : error;
  }
}
