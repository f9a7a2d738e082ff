import type { Deadline } from '../../../sdk/base/deadlines.js';
import type { ProfileFields } from '../../../sdk/protocol/profile.js';
import type { Address } from './address.js';
import type { Copy } from './copy.js';

/** A session on disk, from when an instance has taken it or it has been ended. */
export interface SessionRecord {
  namespace: string;
  user?: string;
  key: string;
  to: ProfileFields;
  /** The id of the service that has it, and a digest of that process's id. */
  instance?: string;
  process?: string;
  /** Its key is free, and it lasts until its messages have ended. */
  ended?: true;
  /** Its instance is gone. An ended session can be lost, and a lost one ended. */
  lost?: true;
}

export interface StickySession extends SessionRecord {
  readonly id: string;
  /** Those that have not been settled. */
  readonly copies: Set<Copy>;
  idle?: Deadline<StickySession>;
  /** Where its last message waited for its instance. */
  address?: Address;
}
