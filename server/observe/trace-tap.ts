import type { Happening } from '../../sdk/protocol/admin.js';
import { decode } from '../../sdk/protocol/decode.js';
import type { Failure } from '../../sdk/protocol/errors.js';
import { type Copy, Lease } from '../core/model/copy.js';
import { headersOf, type Message } from '../core/model/message.js';
import type { DeliveryVerdict, Eventually, Settlement } from '../core/model/policy.js';
import type { Service } from '../core/model/service.js';
import type { Registry } from '../core/registry/registry.js';
import type { Tap } from '../reflex/chain/chain.js';
import type { Generation } from '../reflex/chain/generation.js';
import { runWatched } from './decisions.js';
import { nameOf, serviceOf } from './locate.js';

const MAX_BODY_BYTES = 64 * 1024;

export interface Recorder {
  wants(message: Message): boolean;
  /** `describe` is called only for a trace that wants the message and has room. */
  record(message: Message, describe: (bodies: boolean) => Happening): void;
}

/** Turns what becomes of messages into the steps of traces. */
export class TraceTap implements Tap {
  constructor(readonly recorder: Recorder) {}

  watch(generation: Generation, message: Message): Generation {
    const { recorder } = this;
    if (!recorder.wants(message)) return generation;
    return generation.watchedBy((pass) => runWatched(generation, pass, (step) => recorder.record(message, () => step)));
  }

  accepted(message: Message): void {
    this.recorder.record(message, (bodies) => ({ is: 'accepted', ...contentOf(message, bodies) }));
  }

  refused(message: Message, reason: Failure): void {
    this.recorder.record(message, (bodies) => ({ is: 'refused', ...contentOf(message, bodies), reason }));
  }

  inspected(copy: Copy, service: Service, verdict: Eventually<DeliveryVerdict>): void {
    // One that opens a session is bound to its service first, and comes here again.
    if (!copy.queue.address.opensSessions && this.recorder.wants(copy.message))
      void this.#noteDelivery(copy, service, verdict);
  }

  settled(copy: Copy, is: Settlement['is'], reason: Failure | undefined, registry: Registry): void {
    this.recorder.record(copy.message, () => ({ is, service: serviceOf(copy, registry), reason: reason! }));
  }

  async #noteDelivery(copy: Copy, service: Service, verdict: Eventually<DeliveryVerdict>): Promise<void> {
    // Twice, so that the core has acted on the verdict.
    await Promise.resolve(verdict).then(() => {});
    if (copy.state instanceof Lease && copy.state.consumer.service === service)
      this.recorder.record(copy.message, () => ({
        is: 'delivered',
        service: nameOf(service),
        attempt: copy.attempts + 1,
      }));
  }
}

function contentOf({ body, size, details, route }: Message, bodies: boolean) {
  const shown = bodies && body !== undefined && size <= MAX_BODY_BYTES && !route.direct;
  return {
    headers: attempt(() => headersOf(details?.headers)) ?? {},
    size,
    body: shown ? attempt(() => decode(body)) : undefined,
  };
}

/** A message may be malformed, and watching it must not throw into the core. */
export function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
