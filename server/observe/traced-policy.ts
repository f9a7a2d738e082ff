import type { Happening } from '../../sdk/protocol/admin.js';
import { decode } from '../../sdk/protocol/decode.js';
import type { Failure } from '../../sdk/protocol/errors.js';
import type { Consumer } from '../core/model/consumer.js';
import { type Copy, Lease } from '../core/model/copy.js';
import { headersOf, type Message } from '../core/model/message.js';
import type { Choices, DeliveryVerdict, Eventually, Policy } from '../core/model/policy.js';
import type { Route } from '../core/model/route.js';
import type { Service } from '../core/model/service.js';
import type { ChainPolicy } from '../reflex/chain/policy.js';
import { runWatched } from './decisions.js';
import { nameOf, serviceOf } from './locate.js';

const MAX_BODY_BYTES = 64 * 1024;

export interface Recorder {
  wants(message: Message): boolean;
  /** `describe` is called only for a trace that wants the message and has room. */
  record(message: Message, describe: (bodies: boolean) => Happening): void;
}

/** Stands in for a partition's policy while somebody traces, so that tracing costs nothing the rest of the time. */
export class TracedPolicy implements Policy {
  readonly observers: Policy['observers'];

  constructor(
    readonly usual: ChainPolicy,
    readonly recorder: Recorder,
  ) {
    const { observers, core } = usual;
    this.observers = {
      accepted(message) {
        recorder.record(message, (bodies) => ({ is: 'accepted', ...contentOf(message, bodies) }));
        observers.accepted(message);
      },
      refusedMessage(message, reason) {
        recorder.record(message, (bodies) => ({ is: 'refused', ...contentOf(message, bodies), reason }));
        observers.refusedMessage(message, reason);
      },
      settled(copy, is, reason) {
        recorder.record(copy.message, () => ({ is, service: serviceOf(copy, core), reason: reason! }));
        observers.settled(copy, is, reason);
      },
    };
    usual.watch = (generation, message) =>
      recorder.wants(message)
        ? generation.watchedBy((pass) => runWatched(generation, pass, (step) => recorder.record(message, () => step)))
        : generation;
  }

  /** Puts the usual policy back. */
  remove(): void {
    this.usual.watch = undefined;
    this.usual.core.policy = this.usual;
  }

  get hidesErrors(): boolean {
    return this.usual.hidesErrors;
  }

  chooses(route: Route): boolean {
    return this.usual.chooses(route);
  }

  screen(message: Message): Eventually<Failure | undefined> {
    return this.usual.screen(message);
  }

  choose(choices: Choices): Eventually<Consumer | 'failed' | undefined> {
    return this.usual.choose(choices);
  }

  seesBodies(route: Route): boolean {
    return this.usual.seesBodies(route);
  }

  steers(route: Route): boolean {
    return this.usual.steers(route);
  }

  allowsDirect(service: string | undefined, event: string): boolean {
    return this.usual.allowsDirect(service, event);
  }

  inspect(copy: Copy, service: Service): Eventually<DeliveryVerdict> {
    const verdict = this.usual.inspect(copy, service);
    // One that opens a session is bound to its service first, and comes here again.
    if (!copy.queue.address.opensSessions && this.recorder.wants(copy.message))
      void this.#noteDelivery(copy, service, verdict);
    return verdict;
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
