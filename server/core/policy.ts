import type { Span } from '../../sdk/protocol/bytes.js';
import type { Failure } from '../../sdk/protocol/errors.js';
import type { Copy, Message } from './message.js';
import type { Service } from './service.js';

/** Hooks go async only when one of them returns a promise. */
export type Eventually<T> = T | Promise<T>;

export type DeliveryVerdict =
  | undefined
  | { is: 'changed'; body: Span; headers: Span | undefined }
  | { is: 'rejected'; reason: Failure }
  | { is: 'failed' };

/** All that the core asks of reflexes. No method throws or rejects. */
export interface Policy {
  /** Gives the reason to refuse an arriving message, or passes it, perhaps changed. No hook sees it twice. */
  screen(message: Message): Eventually<Failure | undefined>;
  /** Judges one copy that is about to leave. Its message's body is in memory. */
  inspect(copy: Copy, service: Service): Eventually<DeliveryVerdict>;
}
