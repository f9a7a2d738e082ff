import type { Failure } from '../../../sdk/protocol/errors.js';
import type { Step } from '../../../sdk/protocol/types.js';
import type { Outcome } from '../../../sdk/protocol/operations.js';
import type { Message } from './message.js';

export interface IdempotencyRecord {
  /** Set for a step, whose record does not expire. */
  step?: Step & { namespace: string };
  /** The first send's id and copies. */
  sent: Outcome;
  expiresAt: number;
  /** Its time begins anew at each recovery. */
  renews?: true;
  /** How it ended, once it has: a failure, a reply, or plain success. */
  end?: Failure | Uint8Array | true;
}

export interface IdempotencyEntry extends IdempotencyRecord {
  key: string;
  /** Its key in the store, if its message is stored. */
  row: string | undefined;
  /** Until it is on disk the first send may still be refused. */
  uncommitted: boolean;
  /** Its row cannot be read, so all that is known is that the key was used. */
  damage?: Failure;
  /** Repeats that wait for the end. */
  repeats?: Message[];
}
