import { now } from '../../../sdk/base/time.js';
import { Span } from '../../../sdk/protocol/bytes.js';
import { pack, unpack } from '../../../sdk/protocol/frames.js';
import type { Declaration, DisconnectMode } from '../../../sdk/protocol/types.js';
import { type CompiledEvent, compileEvents } from '../../schema/events.js';
import type { Committer } from '../../store/committer.js';
import type { DeliveryPipeline } from '../dispatch/delivery.js';
import type { Suspensions } from '../dispatch/suspensions.js';
import type { Enqueuer } from '../ingress/enqueuer.js';
import type { Address, OrphanPolicy } from '../model/address.js';
import type { Agenda } from '../model/agenda.js';
import type { Consumer } from '../model/consumer.js';
import type { Attachment } from '../model/link.js';
import { weightOf } from '../model/registration-bytes.js';
import type { Runtime } from '../model/runtime.js';
import { Service } from '../model/service.js';
import type { PageIn } from '../paging/page-in.js';
import { unpace } from '../queues/pacing.js';
import type { Addresses } from '../registry/addresses.js';
import type { Quotas } from '../registry/quotas.js';
import type { Registry } from '../registry/registry.js';
import type { Sessions } from '../sessions/sessions.js';
import type { DeadLetters } from '../settlement/dead-letters.js';
import type { MissedBroadcasts } from '../settlement/missed-broadcasts.js';
import { type Orphans, successorPolicy } from '../settlement/orphans.js';
import type { Pauses } from './pauses.js';
import { checkJoin, displace } from './takeover.js';

interface ServiceRecord {
  namespace: string;
  owner?: string;
  guest?: boolean;
  missed?: boolean;
  declaration: Declaration;
}

interface Deps extends Runtime {
  readonly addresses: Addresses;
  readonly agenda: Agenda;
  readonly committer: Committer;
  readonly deadLetters: DeadLetters;
  readonly delivery: DeliveryPipeline;
  readonly enqueuer: Enqueuer;
  readonly missed: MissedBroadcasts;
  readonly orphans: Orphans;
  readonly pageIn: PageIn;
  readonly pauses: Pauses;
  readonly quotas: Quotas;
  readonly registry: Registry;
  readonly sessions: Sessions;
  readonly suspensions: Suspensions;
}

/** Services coming, changing and going, and what each of those means for their mail. */
export class Presence {
  readonly absences = this.deps.deadlines<Service>((service) => this.#onReconnectTimeout(service));
  readonly #stored = new Set<string>();

  constructor(readonly deps: Deps) {}

  /** Gives the service `id` to `attachment`, taking it from an older connection. Mail flows from `start`. */
  join(
    id: string,
    namespace: string,
    owner: string | undefined,
    declaration: Declaration,
    attachment: Attachment,
  ): Service {
    const { registry, limits, sessions, suspensions } = this.deps;
    const events = compileEvents(declaration.events, limits);
    checkJoin(registry, limits, id, declaration, attachment);
    const service = registry.services.get(id) ?? new Service(id, namespace, owner);
    const previous = service.attachment;
    this.#detach(service, false);
    this.absences.cancel(service.absenceTimer);
    service.draining = true;
    this.#change(service, undefined, () => {
      service.attachment = attachment;
      service.processId = attachment.process.id;
      this.#declare(service, declaration, events);
    });
    sessions.returned(service);
    suspensions.joined(service);
    displace(previous, attachment, declaration);
    return service;
  }

  setGuest(service: Service, guest: boolean): void {
    if (service.guest === guest) return;
    service.guest = guest;
    this.save(service);
  }

  /** Writes its record anew, if it has one. */
  save(service: Service): void {
    if (this.#stored.has(service.id)) this.#store(service);
  }

  setPaused(service: Service, paused: boolean): void {
    if (service.paused === paused) return;
    this.#change(service, undefined, () => (service.paused = paused));
  }

  start(service: Service): void {
    service.draining = false;
    service.lastMailAt = now();
    this.deps.sessions.tellEnded(service);
    this.deps.suspensions.resume(service);
    this.deps.agenda.addService(service);
    this.deps.missed.tell(service);
    this.deps.deadLetters.notifyAll(service);
    this.deps.pageIn.loadUnnoticed(service);
  }

  /** It is closing, and takes no more mail. */
  drain(service: Service): void {
    service.draining = true;
    service.cancelGets();
  }

  redeclare(service: Service, declaration: Declaration): void {
    const { registry, limits } = this.deps;
    registry.bytes.require(weightOf(declaration) - service.weight, limits);
    const events = compileEvents(declaration.events, limits);
    this.#change(service, undefined, () => this.#declare(service, declaration, events));
  }

  /** The service's connection has ended: by its own `leave` if `clean`, where it may also choose a mode. */
  depart(service: Service, clean: boolean, chosen?: DisconnectMode): void {
    const { disconnect, key } = service.declaration;
    const explicit = chosen ?? disconnect;
    const mode = explicit ?? (clean && key === undefined ? 'failure' : 'warm');
    if (chosen !== undefined) service.declaration = { ...service.declaration, disconnect: chosen };
    if (chosen === 'warm') this.save(service);
    if (mode === 'warm' && service.listed) {
      this.#change(service, undefined, () => this.#detach(service, clean));
      if (clean) this.deps.sessions.lose(service);
      else this.deps.sessions.away(service, this.deps.limits.requestGraceMs);
      return this.#awaitReconnect(service);
    }
    const mail = explicit === undefined || mode === 'warm' ? 'named successor' : mode;
    this.remove(service, { ...successorPolicy(service), mail, clearsBroadcasts: explicit === undefined }, clean);
  }

  remove(service: Service, policy: OrphanPolicy, clean = false): void {
    this.absences.cancel(service.absenceTimer);
    this.#change(service, policy, () => {
      this.#detach(service, clean);
      this.deps.sessions.lose(service);
      this.deps.registry.delete(service);
    });
    if (this.#stored.delete(service.id)) this.deps.committer.put('services', service.id, undefined);
  }

  restore(id: string, value: Uint8Array): void {
    const { namespace, owner, guest = false, missed, declaration } = unpack(Span.of(value)) as ServiceRecord;
    const service = new Service(id, namespace, owner);
    service.guest = guest;
    // What was accepted under earlier limits still opens under tighter ones.
    const limits = { ...this.deps.limits, eventsPerService: Infinity, schemaBytes: Infinity };
    service.setDeclaration(declaration, compileEvents(declaration.events, limits));
    service.paused = this.deps.pauses.covers(service);
    this.deps.registry.add(service);
    if (missed) this.deps.missed.note(service);
    // It may be running mail that the last owner handed out.
    for (const consumer of service.consumers) this.deps.quotas.matchConsumer(consumer);
    this.#stored.add(id);
    this.#awaitReconnect(service);
  }

  #declare(service: Service, declaration: Declaration, events: Map<string, CompiledEvent>): void {
    const { registry } = this.deps;
    const unchanged =
      this.#stored.has(service.id) && JSON.stringify(declaration) === JSON.stringify(service.declaration);
    registry.delete(service);
    service.setDeclaration(declaration, events);
    service.paused = this.deps.pauses.covers(service);
    registry.add(service);
    if (!unchanged && (events.size > 0 || this.#stored.has(service.id))) this.#store(service);
  }

  #store({ id, namespace, owner, guest, declaration }: Service): void {
    const record: ServiceRecord = {
      namespace,
      owner,
      guest,
      missed: this.deps.missed.has(id) || undefined,
      declaration,
    };
    this.#stored.add(id);
    this.deps.committer.put('services', id, pack(record).toBytes());
  }

  /** After a `clean` end its process runs nothing more. */
  #detach(service: Service, clean: boolean): void {
    const { attachment } = service;
    if (attachment === undefined) return;
    service.attachment = undefined;
    service.cancelGets();
    this.deps.suspensions.suspend(service, attachment.graceMs);
    if (clean) this.deps.suspensions.abandon(service.id);
  }

  /** Makes a change to a service, then brings its addresses, their mail and the watchers up to date. */
  #change(service: Service, policy: OrphanPolicy | undefined, change: () => void): void {
    const { agenda, addresses, conditions, delivery, registry } = this.deps;
    const before: Consumer[] = service.consumers;
    const { version } = registry;
    registry.publish(service, change);
    const unmoved = () => new Set(before.flatMap((consumer) => [...consumer.addresses]));
    const touched =
      registry.version === version ? unmoved() : addresses.rematch(service, before, registry.services.has(service.id));
    delivery.joined(service);
    for (const address of touched) this.#refresh(address, service, policy);
    agenda.addService(service);
    conditions.check();
  }

  #refresh(address: Address, service: Service, policy: OrphanPolicy | undefined): void {
    const { agenda, enqueuer, orphans } = this.deps;
    address.consumerChanged();
    address.orphanPolicy = policy ?? successorPolicy(service);
    if (address.open === 0) return void (address.main.orphanedSince = address.main.unattendedSince = 0);
    const seeds = address.seeds ?? [];
    enqueuer.copySeeds(
      seeds,
      service.consumers.filter(({ addresses }) => addresses.has(address)),
    );
    // Seeds need not remember a process that has gone for good, only that somebody had a copy.
    if (policy !== undefined && service.declaration.key === undefined)
      for (const { message } of seeds)
        if (message.details!.takenBy!.delete(service.id)) message.details!.takenBy!.add('');
    if (address.paced !== undefined && !address.attended) unpace(address, Infinity);
    for (const queue of address.queues) {
      agenda.addQueue(queue);
      if (queue.chosen === undefined) orphans.changed(queue);
    }
  }

  #awaitReconnect(service: Service): void {
    this.deps.missed.watch(service);
    service.absenceTimer = this.absences.add(now() + service.reconnectTimeoutMs, service);
  }

  #onReconnectTimeout(service: Service): void {
    const mail = service.declaration.disconnect === 'success' ? 'success' : 'failure';
    this.deps.missed.expire(service);
    this.remove(service, { ...successorPolicy(service), mail, clearsBroadcasts: service.hasVanished });
  }
}
