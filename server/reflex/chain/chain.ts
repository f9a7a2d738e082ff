import type { Copy } from '../../core/model/copy.js';
import type { Message } from '../../core/model/message.js';
import type { DeliveryVerdict, Eventually, Settlement } from '../../core/model/policy.js';
import type { Service } from '../../core/model/service.js';
import type { Registry } from '../../core/registry/registry.js';
import type { ServerStats } from '../../core/stats.js';
import type { Failure } from '../../../sdk/protocol/errors.js';
import type { ServerConfig } from '../../config/types.js';
import type { Generation } from './generation.js';

/** A server's running reflexes, which all of its partitions share. */
export interface Chain {
  readonly generation: Generation;
  readonly config: ServerConfig;
  readonly stats: ServerStats;
  /** Set only while somebody traces, so that tracing costs nothing the rest of the time. */
  readonly tap: Tap | undefined;
}

/** Sees what becomes of messages. It changes nothing, and never throws. */
export interface Tap {
  /** The same reflexes, perhaps with their decisions on this message recorded. */
  watch(generation: Generation, message: Message): Generation;
  accepted(message: Message): void;
  refused(message: Message, reason: Failure): void;
  inspected(copy: Copy, service: Service, verdict: Eventually<DeliveryVerdict>): void;
  settled(copy: Copy, how: Settlement['is'], reason: Failure | undefined, registry: Registry): void;
}
