import type { Step, StepTicket } from '../../../sdk/protocol/types.js';
import { digest } from '../../base/digest.js';

/** What a parent stores: the secret that its steps carry, and how often it has been redriven. */
export type Parenthood = Omit<StepTicket, 'parent'>;

/** A step is submitted once because this is its idempotency key. */
export function stepKeyOf(namespace: string, { parent, key, name }: Step): string {
  return digest('step', namespace, parent, key, name);
}

/** The idempotency key of the note that one run of a parent was cancelled or has failed. */
export function stopKeyOf({ key, run }: Parenthood): string {
  return digest('stop', key, `${run}`);
}
