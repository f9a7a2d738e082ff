import type { Failure } from '../../../sdk/protocol/errors.js';
import { Attempt, type Copy } from '../../core/model/copy.js';
import type { Message } from '../../core/model/message.js';
import type { Service } from '../../core/model/service.js';
import type { Broker } from '../../operations/broker.js';
import type { ServerStats } from '../../core/stats.js';
import type { ObserverName } from '../hook-names.js';
import type { Reflex } from '../reflex.js';
import type { Chain } from './chain.js';
import { passThrough } from './generation.js';
import { causedBy } from '../hops.js';
import { type Cause, senderOf } from '../rests.js';
import { type MessageHook, positionsFor } from './plans.js';
import { envelopeView, messageView, serviceView } from './views.js';
import type * as api from '../api.js';

/** Tells reflexes what has happened. They are called once the server has moved on, and nobody waits for them. */
export class Observers {
  #due: (() => void)[] = [];
  readonly #stats: ServerStats;

  constructor(
    readonly chain: Chain,
    readonly broker: Broker,
  ) {
    this.#stats = chain.stats;
  }

  accepted(message: Message): void {
    this.chain.tap?.accepted(message);
    this.#stats.accepted++;
    if (message.route.room !== undefined) this.#stats.published[message.route.stored ? 'guaranteed' : 'transient']++;
    if (this.chain.generation.with.onAccept.length === 0) return;
    const reflexes = this.#matching('onAccept', message);
    if (reflexes.length === 0) return;
    const view = messageView(message, message.body!, message.details?.headers, 1);
    this.#tell(reflexes, 'onAccept', senderOf(message.route), ({ hooks }) =>
      causedBy(view.headers, () => hooks.onAccept!(view)),
    );
  }

  refused(operation: string, reason: Failure, peer: api.Peer, message?: Message): void {
    if (this.chain.generation.with.onRefuse.length === 0) return;
    const reflexes = message === undefined ? this.chain.generation.with.onRefuse : this.#matching('onRefuse', message);
    if (reflexes.length === 0) return;
    const envelope = message && envelopeView(message, message.details?.headers, 1);
    const refusal = Object.freeze({ operation, reason: Object.freeze({ ...reason }), peer, message: envelope });
    this.#tell(reflexes, 'onRefuse', peer, ({ hooks }) =>
      causedBy(envelope?.headers ?? {}, () => hooks.onRefuse!(refusal)),
    );
  }

  refusedMessage(message: Message, reason: Failure): void {
    this.chain.tap?.refused(message, reason);
    // The SDK sends it again the usual way, and its caller never knows.
    if (reason.code === 'NOT_DIRECT') return;
    this.#stats.refuse(reason.code);
    this.refused(message.route.params.verb, reason, message.route.lane.peer as api.Peer, message);
  }

  settled(copy: Copy, is: api.Settlement['is'], reason?: Failure): void {
    const { message, attempts, state } = copy;
    this.chain.tap?.settled(copy, is, reason, this.broker.registry);
    if (--this.#stats.unsampled < 0 && is === 'acknowledged') this.#stats.sample(message.acceptedAt);
    if (is === 'failed') this.#stats.onFailure?.(copy);
    if (this.chain.generation.with.onSettle.length === 0) return;
    const reflexes = this.#matching('onSettle', message);
    if (reflexes.length === 0) return;
    const envelope = envelopeView(message, message.details?.headers, is === 'failed' ? attempts : attempts + 1);
    const by = is === 'acknowledged' && state instanceof Attempt ? { by: state.consumer.service.id } : undefined;
    const settlement = Object.freeze({ is, ...by, ...(reason && { reason: { ...reason } }) }) as api.Settlement;
    this.#tell(reflexes, 'onSettle', senderOf(message.route), ({ hooks }) =>
      causedBy(envelope.headers, () => hooks.onSettle!(envelope, settlement)),
    );
  }

  joined(service: Service, peer: api.Peer): void {
    const reflexes = this.#watching('onJoin', service, peer);
    const view = reflexes.length > 0 ? serviceView(service) : undefined;
    this.#tell(reflexes, 'onJoin', peer, ({ hooks }) => causedBy({}, () => hooks.onJoin!(view!, peer)));
  }

  disconnected(service: Service, peer: api.Peer, reason: Failure): void {
    const reflexes = this.#watching('onDisconnect', service, peer);
    const view = reflexes.length > 0 ? serviceView(service) : undefined;
    this.#tell(reflexes, 'onDisconnect', peer, ({ hooks }) =>
      causedBy({}, () => hooks.onDisconnect!(view!, { ...reason })),
    );
  }

  /** Makes the calls that are due now, as a shutdown must. */
  readonly flush = (): void => {
    for (const call of this.#due.splice(0)) call();
  };

  #matching(hook: MessageHook & ObserverName, message: Message): readonly Reflex[] {
    const { generation } = this.chain;
    return positionsFor(hook, message.route, generation, this.broker).map(
      (position) => generation.with[hook][position]!,
    );
  }

  /** A reflex's own connections are part of the server. */
  #watching(hook: ObserverName, service: Service, peer: api.Peer): Reflex[] {
    return this.chain.generation.with[hook].filter(
      (reflex) => peer.reflex === undefined && reflex.matchesService(service.identity.name),
    );
  }

  #tell(reflexes: readonly Reflex[], hook: ObserverName, cause: Cause, call: (reflex: Reflex) => unknown): void {
    const { generation } = this.chain;
    for (const reflex of reflexes) {
      generation.hold();
      const run = () => {
        void generation.run(passThrough(hook, [reflex], call, () => undefined, cause));
        generation.release();
      };
      if (this.#due.push(run) === 1) setImmediate(this.flush);
    }
  }
}
