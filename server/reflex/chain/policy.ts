import { failure, type Failure } from '../../../sdk/protocol/errors.js';
import { matchesText } from '../../../sdk/protocol/profile.js';
import { matchCovers } from '../../config/match.js';
import type { Consumer } from '../../core/model/consumer.js';
import type { Copy } from '../../core/model/copy.js';
import type { Message } from '../../core/model/message.js';
import type { Choices, DeliveryVerdict, Eventually, Policy, RoomRules } from '../../core/model/policy.js';
import type { Route } from '../../core/model/route.js';
import type { Service } from '../../core/model/service.js';
import type { Broker } from '../../operations/broker.js';
import type { Peer } from '../api.js';
import type { Access } from './access.js';
import type { Chain } from './chain.js';
import { choose } from './choosing.js';
import type { Generation } from './generation.js';
import { inspect } from './inspection.js';
import { Observers } from './observers.js';
import { actionOf, type MessageHook, positionsFor } from './plans.js';
import { Screening } from './screening.js';

/** The running chain, as one partition asks it. A cluster's server has several partitions and one chain. */
export class ChainPolicy implements Policy {
  readonly observers: Observers;

  constructor(
    readonly chain: Chain,
    readonly broker: Broker,
    readonly access: Access,
  ) {
    this.observers = new Observers(chain, broker);
  }

  get hidesErrors(): boolean {
    return this.access.authenticates || this.access.exposure.exposed;
  }

  chooses(route: Route): boolean {
    return this.chain.generation.with.choose.length > 0 && this.#meets(route, ['choose']);
  }

  /** Runs `authorize` and then `onMessage`. A message that has had to wait goes on from where it was. */
  screen(message: Message): Eventually<Failure | undefined> {
    const { route } = message;
    const generation = this.#generationFor(message);
    const begun = route.lane.screening as Screening | undefined;
    if (begun !== undefined) return generation.run(begun.again(generation));
    // With no hook to ask, only a publication can lack a grant.
    if (generation.with.authorize.length === 0 && (route.room === undefined || !this.access.authenticates))
      return this.#onMessage(message, generation);
    const refusal = this.access.refusalOf(
      actionOf(route, generation, this.broker),
      route.lane.peer as Peer,
      generation,
    );
    if (refusal instanceof Promise) return this.#onMessageAfter(refusal, message, generation);
    return refusal ?? this.#onMessage(message, generation);
  }

  choose(choices: Choices): Eventually<Consumer | 'failed' | undefined> {
    return choose(choices, this.#generationFor(choices.copy.message));
  }

  inspect(copy: Copy, service: Service): Eventually<DeliveryVerdict> {
    const { generation, tap } = this.chain;
    const verdict =
      generation.with.onDeliver.length === 0
        ? undefined
        : inspect(copy, service, this.#generationFor(copy.message), this.broker.limits);
    tap?.inspected(copy, service, verdict);
    return verdict;
  }

  seesBodies(route: Route): boolean {
    return this.#meets(route, ['onMessage', 'onAccept', 'choose', 'onDeliver']);
  }

  steers(route: Route): boolean {
    return this.#meets(route, ['choose', 'onDeliver']);
  }

  roomRules(room: string): RoomRules | undefined {
    return this.chain.generation.rooms.find(({ match }) => match.some((pattern) => matchesText(pattern, room)));
  }

  allowsDirect(service: string | undefined, event: string): boolean {
    return this.chain.config.direct.some((match) => matchCovers(match, service, event));
  }

  #meets(route: Route, hooks: MessageHook[]): boolean {
    return hooks.some((hook) => positionsFor(hook, route, this.chain.generation, this.broker).length > 0);
  }

  #onMessage(message: Message, generation: Generation): Eventually<Failure | undefined> {
    if (generation.with.onMessage.length === 0) return undefined;
    const { route } = message;
    const positions = positionsFor('onMessage', route, generation, this.broker);
    if (positions.length === 0) return undefined;
    if (route.direct) return failure('NOT_DIRECT', 'a reflex sees its body, so it must go through the server');
    return generation.run((route.lane.screening = new Screening(message, positions, generation, this.broker)));
  }

  /** Apart, since a closure in `screen` would cost each message an allocation. */
  #onMessageAfter(refusal: Promise<Failure | undefined>, message: Message, generation: Generation) {
    generation.hold();
    return refusal.then((reason) => reason ?? this.#onMessage(message, generation)).finally(() => generation.release());
  }

  #generationFor(message: Message): Generation {
    const { generation, tap } = this.chain;
    return tap === undefined ? generation : tap.watch(generation, message);
  }
}
