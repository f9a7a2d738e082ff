import { hash } from 'node:crypto';
import { now } from '../../sdk/base/time.js';
import { Span } from '../../sdk/protocol/bytes.js';
import { failure, ReflexError } from '../../sdk/protocol/errors.js';
import { pack, unpack } from '../../sdk/protocol/frames.js';
import type { Declaration, DisconnectMode } from '../../sdk/protocol/types.js';
import type { Address } from './address.js';
import type { Attachment } from './link.js';
import { successorWill, type Will } from './orphans.js';
import type { Partition } from './partition.js';
import { weightOf } from './registration-bytes.js';
import { type Consumer, Service } from './service.js';
import { compileTerms, type Terms } from './terms.js';

interface ServiceRecord {
  namespace: string;
  owner?: string;
  guest?: boolean;
  declaration: Declaration;
}

/** A short public name for private parts. It says nothing of them, and cannot be chosen. */
export function digest(...parts: (string | undefined)[]): string {
  return hash('sha256', JSON.stringify(parts)).slice(0, 20);
}

/** Services coming, changing and going, and what each of those means for their mail. */
export class Presence {
  readonly absences = this.core.deadlines<Service>((service) => this.#absenceIsUp(service));
  readonly #stored = new Set<string>();

  constructor(readonly core: Partition) {}

  /** Gives the service `id` to `attachment`, taking it from an older connection. Mail flows from `start`. */
  join(
    id: string,
    namespace: string,
    owner: string | undefined,
    declaration: Declaration,
    attachment: Attachment,
  ): Service {
    const { registry, limits, leases, dispatcher } = this.core;
    const terms = compileTerms(declaration.events, limits);
    const current = registry.services.get(id)?.attachment;
    const replaced = failure('REPLACED', `a newer process has connected with the key "${declaration.key}"`);
    if (
      current !== undefined &&
      current.process.id !== attachment.process.id &&
      current.process.startedAt > attachment.process.startedAt
    ) {
      throw ReflexError.from(replaced);
    }
    const service = registry.services.get(id) ?? new Service(id, namespace, owner);
    if (!registry.services.has(id) && registry.services.size >= limits.services) {
      throw new ReflexError('CAPACITY_EXCEEDED', `the server is full: limits.services is ${limits.services}`);
    }
    registry.bytes.require(weightOf(declaration) - service.weight, limits);
    const sameProcess = service.processId === attachment.process.id;
    dispatcher.together(() => {
      this.#detach(service, false);
      this.absences.cancel(service.absenceTimer);
      service.draining = true;
      this.#change(service, undefined, () => {
        service.attachment = attachment;
        service.processId = attachment.process.id;
        this.#declare(service, declaration, terms);
      });
      this.core.sessions.returned(service);
      leases.suspensions.joined(service);
    });
    current?.close(sameProcess ? failure('DISCONNECTED', 'the client has connected again') : replaced);
    return service;
  }

  setGuest(service: Service, guest: boolean): void {
    if (service.guest === guest) return;
    service.guest = guest;
    if (this.#stored.has(service.id)) this.#store(service);
  }

  setPaused(service: Service, paused: boolean): void {
    if (service.paused === paused) return;
    this.#change(service, undefined, () => (service.paused = paused));
    this.core.dispatcher.wake(service);
  }

  start(service: Service): void {
    service.draining = false;
    service.lastMailAt = now();
    this.core.sessions.tellEnded(service);
    this.core.leases.suspensions.resume(service);
    this.core.dispatcher.wake(service);
    this.core.deadLetters.notifyAll(service);
  }

  redeclare(service: Service, declaration: Declaration): void {
    const { registry, limits } = this.core;
    registry.bytes.require(weightOf(declaration) - service.weight, limits);
    const terms = compileTerms(declaration.events, limits);
    this.#change(service, undefined, () => this.#declare(service, declaration, terms));
    this.core.dispatcher.wake(service);
  }

  /** The service's connection has ended: by its own `leave` if `clean`, where it may also choose a mode. */
  depart(service: Service, clean: boolean, chosen?: DisconnectMode): void {
    const { disconnect, key } = service.declaration;
    const explicit = chosen ?? disconnect;
    const mode = explicit ?? (clean && key === undefined ? 'failure' : 'warm');
    if (chosen !== undefined) service.declaration = { ...service.declaration, disconnect: chosen };
    if (chosen === 'warm' && this.#stored.has(service.id)) this.#store(service);
    this.core.dispatcher.together(() => {
      if (mode === 'warm' && service.listed) {
        this.#change(service, undefined, () => this.#detach(service, clean));
        if (clean) this.core.sessions.lose(service);
        else this.core.sessions.away(service, this.core.limits.requestGraceMs);
        return this.#startAbsence(service);
      }
      const mail = explicit === undefined || mode === 'warm' ? 'named successor' : mode;
      this.remove(service, { ...successorWill(service), mail, clearsBroadcasts: explicit === undefined }, clean);
    });
  }

  remove(service: Service, will: Will, clean = false): void {
    this.absences.cancel(service.absenceTimer);
    this.#change(service, will, () => {
      this.#detach(service, clean);
      this.core.sessions.lose(service);
      this.core.registry.delete(service);
    });
    if (this.#stored.delete(service.id)) this.core.committer.put('services', service.id, undefined);
  }

  restore(id: string, value: Uint8Array): void {
    const { namespace, owner, guest = false, declaration } = unpack(Span.of(value)) as ServiceRecord;
    const service = new Service(id, namespace, owner);
    service.guest = guest;
    // What was accepted under earlier limits still opens under tighter ones.
    const limits = { ...this.core.limits, eventsPerService: Infinity, schemaBytes: Infinity };
    service.setDeclaration(declaration, compileTerms(declaration.events, limits));
    service.paused = this.core.pauses.covers(service);
    this.core.registry.add(service);
    this.#stored.add(id);
    this.#startAbsence(service);
  }

  #declare(service: Service, declaration: Declaration, terms: Map<string, Terms>): void {
    const { registry } = this.core;
    const unchanged =
      this.#stored.has(service.id) && JSON.stringify(declaration) === JSON.stringify(service.declaration);
    registry.delete(service);
    service.setDeclaration(declaration, terms);
    service.paused = this.core.pauses.covers(service);
    registry.add(service);
    if (!unchanged && (terms.size > 0 || this.#stored.has(service.id))) this.#store(service);
  }

  #store({ id, namespace, owner, guest, declaration }: Service): void {
    const record: ServiceRecord = { namespace, owner, guest, declaration };
    this.#stored.add(id);
    this.core.committer.put('services', id, pack(record).toBytes());
  }

  /** After a `clean` end its process runs nothing more. */
  #detach(service: Service, clean: boolean): void {
    const { attachment } = service;
    if (attachment === undefined) return;
    service.attachment = undefined;
    for (const puller of service.pullers) puller.take(undefined);
    this.core.leases.interrupt(service, attachment.graceMs);
    if (clean) this.core.leases.suspensions.abandon(service.id);
  }

  /** Makes a change to a service, then brings its addresses, their mail and the watchers up to date. */
  #change(service: Service, will: Will | undefined, change: () => void): void {
    const { registry, addresses, dispatcher, conditions } = this.core;
    const before: Consumer[] = service.consumers;
    const { version } = registry;
    dispatcher.together(() => {
      registry.publish(service, change);
      const unmoved = () => new Set(before.flatMap((consumer) => [...consumer.addresses]));
      const touched =
        registry.version === version
          ? unmoved()
          : addresses.rematch(service, before, registry.services.has(service.id));
      for (const address of touched) this.#refresh(address, service, will);
    });
    conditions.check();
  }

  #refresh(address: Address, service: Service, will: Will | undefined): void {
    const { backlog, capacity, dispatcher, orphans } = this.core;
    address.renewCrew();
    address.pruneQueues();
    address.will = will ?? successorWill(service);
    if (address.open === 0) return void (address.main.orphanedSince = address.main.unattendedSince = 0);
    if (address.seeds !== undefined)
      backlog.plant(
        address,
        address.consumers.filter((one) => one.service === service),
      );
    if (will !== undefined && service.declaration.key === undefined) backlog.unplant(address, service.id);
    if (address.paced !== undefined && !address.attended) capacity.unpace(address, Infinity);
    for (const queue of address.queues) if (queue.forsaken) dispatcher.chooseAgain(queue);
    for (const queue of address.queues) {
      orphans.changed(queue);
      dispatcher.wake(queue);
    }
  }

  #startAbsence(service: Service): void {
    service.absenceTimer = this.absences.add(now() + service.reconnectTimeoutMs, service);
  }

  #absenceIsUp(service: Service): void {
    const { disconnect, key } = service.declaration;
    const mail = disconnect === 'success' ? 'success' : 'failure';
    this.remove(service, { ...successorWill(service), mail, clearsBroadcasts: (disconnect ?? key) === undefined });
  }
}
