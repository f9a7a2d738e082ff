import { randomUUID } from 'node:crypto';
import type { Deadline } from '../../../sdk/base/deadlines.js';
import { now } from '../../../sdk/base/time.js';
import { Span } from '../../../sdk/protocol/bytes.js';
import { failure, type Failure } from '../../../sdk/protocol/errors.js';
import { pack, unpack } from '../../../sdk/protocol/frames.js';
import { canonical, describeProfile } from '../../../sdk/protocol/profile.js';
import { digest } from '../../base/digest.js';
import { merged } from '../../base/merged.js';
import type { Committer } from '../../store/committer.js';
import { datedKey } from '../../store/dated-keys.js';
import type { Address } from '../model/address.js';
import type { Agenda } from '../model/agenda.js';
import type { Copy } from '../model/copy.js';
import type { Lane } from '../model/lane.js';
import type { Message } from '../model/message.js';
import type { Route } from '../model/route.js';
import type { Runtime } from '../model/runtime.js';
import type { Service } from '../model/service.js';
import type { SessionRecord, StickySession } from '../model/sticky-session.js';
import type { Capacity } from '../queues/capacity.js';
import type { CopyStates } from '../queues/copy-states.js';
import type { OrderKeyLocks } from '../queues/order-keys.js';
import type { Addresses } from '../registry/addresses.js';
import type { Registry } from '../registry/registry.js';
import type { Outcomes } from '../settlement/outcomes.js';

interface Deps extends Runtime {
  readonly addresses: Addresses;
  readonly agenda: Agenda;
  readonly capacity: Capacity;
  readonly committer: Committer;
  readonly copies: CopyStates;
  readonly orderKeys: OrderKeyLocks;
  readonly outcomes: Outcomes;
  readonly registry: Registry;
}

/** Binds the messages that share a `sticky` key to the instance that takes the first of them. */
export class Sessions {
  readonly idling = this.deps.deadlines<StickySession>((session) => this.#onIdle(session));
  readonly absences = this.deps.deadlines<Service>((service) => this.lose(service));
  readonly #byId = new Map<string, StickySession>();
  /** By user and key, then by addressee. */
  readonly #byKey = new Map<string, Map<string, StickySession>>();
  readonly #byInstance = new Map<string, { sessions: Set<StickySession>; absence?: Deadline<Service> }>();
  /** Sessions that are over, of an instance that has no connection to hear of it. */
  readonly #unnotified = new WeakMap<Service, StickySession[]>();

  /** What `#byKey` is searched with, which is costly to spell out for each message. */
  readonly #keysOfRoutes = new WeakMap<Route, { owner: string; addressee: string }>();

  constructor(readonly deps: Deps) {}

  get size(): number {
    return this.#byId.size;
  }

  /** Where an arriving message is to wait, or why it cannot. */
  admit({ route, details }: Message): Address | Failure {
    const session = this.#find(route, details!.sticky!);
    if (session === undefined && this.#byId.size >= this.deps.limits.sessions)
      return this.deps.capacity.full('the server', 'sessions');
    if (session?.lost) {
      // A caller that keeps trying keeps being told, and is not given another instance because it has tried long.
      this.#startIdling(session);
      return sessionLost(session, 'refused');
    }
    const address = this.#addressOf(route, session);
    if (session?.instance === undefined || address.consumers.length > 0) return address;
    const instance = `the instance that has the session ${JSON.stringify(session.key)}`;
    return failure('NO_ADDRESSEE', `${instance} does not handle "${route.event}"`);
  }

  /** Counts an accepted or recovered copy into its session, which is begun if there is none. */
  join(copy: Copy, id?: string): void {
    const { route, more } = copy.message;
    const { namespace, user } = route.lane;
    const key = more.sticky!;
    const known = id === undefined ? this.#find(route, key) : this.#byId.get(id);
    const session = known ?? this.#add(id ?? datedKey(randomUUID()), { namespace, user, key, to: route.profile });
    more.session = session;
    session.copies.add(copy);
    this.#startIdling(session);
  }

  /** Moves a copy that is starting on its way to where its session is now. Returns whether it may go on. */
  enter(copy: Copy, session: StickySession): boolean {
    if (session.lost) this.deps.outcomes.fail(copy, sessionLost(session, 'refused'));
    else this.deps.copies.move(copy, this.#addressOf(copy.message.route, session).main);
    return !session.lost;
  }

  /** Gives the session of a copy to `service`, where its copies then wait in their order. */
  bind(opener: Copy, service: Service): void {
    const { agenda, committer, copies } = this.deps;
    const session = opener.message.details!.session!;
    session.instance = service.id;
    session.process = digest(service.processId);
    this.#addToInstance(session);
    this.#store(session);
    this.#moveCopies(session);
    copies.set(opener, 'queued');
    // Nothing is delivered before the binding is on disk, so that no restart can give the session to another.
    service.bindings++;
    committer.whenWritten(() => {
      service.bindings--;
      agenda.addService(service);
    });
    // New sessions that a reflex has chosen it for must not wait for a slot that is now gone.
    if (!service.takesSessions) agenda.addChosenQueues(service);
  }

  settled(copy: Copy, session: StickySession): void {
    if (!session.copies.delete(copy)) return;
    if (session.copies.size === 0 && (session.ended || session.instance === undefined)) this.#close(session);
    else this.#startIdling(session);
  }

  /** Ends a user's sessions with this key, with every addressee. Returns how many there were. */
  end({ namespace, user }: Pick<Lane, 'namespace' | 'user'>, key: string): number {
    const sessions = [...(this.#byKey.get(keyOf({ namespace, user, key }))?.values() ?? [])];
    for (const session of sessions) {
      this.#freeKey(session);
      if (session.copies.size === 0) this.#close(session);
      else this.#store(Object.assign(session, { ended: true as const }));
    }
    return sessions.length;
  }

  /** The instance has no connection. Its sessions are lost unless the same process is back within `graceMs`. */
  away(service: Service, graceMs: number): void {
    const held = this.#byInstance.get(service.id);
    this.absences.cancel(held?.absence);
    if (held !== undefined) held.absence = this.absences.add(now() + graceMs, service);
  }

  returned(service: Service): void {
    const held = this.#byInstance.get(service.id);
    if (held === undefined) return;
    this.absences.cancel(held.absence);
    if (held.sessions.values().next().value!.process !== digest(service.processId)) this.lose(service);
  }

  lose(service: Service): void {
    for (const session of this.#byInstance.get(service.id)?.sessions ?? []) {
      this.#removeFromInstance(session);
      this.#queueEndNotice(service, session);
      session.lost = true;
      this.#store(session);
      this.#startIdling(session);
      for (const copy of session.copies)
        if (copy.waits && copy.state !== 'new') this.deps.outcomes.fail(copy, sessionLost(session, copy.outcome));
    }
  }

  /** Tells a connected instance which of its process's sessions are over. */
  tellEnded(service: Service): void {
    const sessions = this.#unnotified.get(service);
    if (sessions === undefined || service.attachment === undefined) return;
    this.#unnotified.delete(service);
    for (const session of sessions) {
      // Its handlers know a session by user and key, and another with those may have begun there.
      const sameKey = [...(this.#byKey.get(keyOf(session))?.values() ?? [])];
      const goesOn = sameKey.some(({ instance, lost }) => instance === service.id && !lost);
      if (!goesOn && session.process === digest(service.processId))
        service.attachment.link.notify('sessionEnded', { sticky: session.key, user: session.user });
    }
  }

  /** Follows the services' recovery. */
  restore(id: string, value: Uint8Array): void {
    const { limits, registry } = this.deps;
    const session = this.#add(id, unpack(Span.of(value)) as SessionRecord);
    const service = registry.services.get(session.instance!);
    this.#startIdling(session);
    if (service === undefined && session.instance !== undefined) session.lost = true;
    if (service === undefined || session.lost) return;
    this.#addToInstance(session);
    // A client waits up to five seconds between its tries.
    this.away(service, limits.requestGraceMs + 2 * limits.arrivalGraceMs);
  }

  #moveCopies(session: StickySession): void {
    for (const copy of session.copies) this.deps.copies.move(copy, this.#addressOf(copy.message.route, session).main);
  }

  #queueEndNotice(service: Service, session: StickySession): void {
    if (!this.#unnotified.has(service)) this.#unnotified.set(service, []);
    this.#unnotified.get(service)!.push(session);
  }

  #find(route: Route, key: string): StickySession | undefined {
    let keys = this.#keysOfRoutes.get(route);
    if (keys === undefined)
      this.#keysOfRoutes.set(route, (keys = { owner: ownerOf(route.lane), addressee: canonical(route.profile) }));
    return this.#byKey.get(keys.owner + key)?.get(keys.addressee);
  }

  #addressOf({ lane, profile, event }: Route, session: StickySession | undefined): Address {
    const { addresses } = this.deps;
    if (session?.instance === undefined) return addresses.get(lane.namespace, profile, event, true);
    const { address, instance: id } = session;
    if (address?.event === event && address.profile.id === id && !address.retired) return address;
    return (session.address = addresses.get(lane.namespace, { id }, event));
  }

  #add(id: string, record: SessionRecord): StickySession {
    const session = merged(record, { id, copies: new Set<Copy>() });
    this.#byId.set(id, session);
    if (record.ended) return session;
    const byAddressee = this.#byKey.get(keyOf(record)) ?? new Map<string, StickySession>();
    this.#byKey.set(keyOf(record), byAddressee.set(canonical(record.to), session));
    return session;
  }

  #addToInstance(session: StickySession): void {
    const held = this.#byInstance.get(session.instance!) ?? { sessions: new Set<StickySession>() };
    this.#byInstance.set(session.instance!, held);
    this.deps.registry.services.get(session.instance!)!.sessions = held.sessions.add(session).size;
  }

  /** Returns the instance, if the session held one of its slots. */
  #removeFromInstance(session: StickySession): Service | undefined {
    const held = this.#byInstance.get(session.instance!);
    if (!held?.sessions.delete(session)) return undefined;
    if (held.sessions.size === 0) {
      this.absences.cancel(held.absence);
      this.#byInstance.delete(session.instance!);
    }
    const service = this.deps.registry.services.get(session.instance!)!;
    service.sessions = held.sessions.size;
    return service;
  }

  #startIdling(session: StickySession): void {
    const declared = this.deps.registry.services.get(session.instance!)?.declaration.sessionIdleMs;
    this.idling.cancel(session.idle);
    if (session.instance === undefined && session.copies.size > 0) return;
    session.idle = this.idling.add(now() + (declared ?? this.deps.limits.sessionIdleMs), session);
  }

  #onIdle(session: StickySession): void {
    if (session.copies.size === 0) this.#close(session);
    else if (this.#blocksItself(session)) this.#unbind(session);
    else this.#startIdling(session);
  }

  /** Whether all its mail waits, by `orderKey`, behind sessions that themselves wait for a slot such as its own. */
  #blocksItself({ copies, instance, lost }: StickySession): boolean {
    const { orderKeys, registry } = this.deps;
    const waitsForSlot = (copy: Copy) => {
      const other = orderKeys.blockerOf(copy)?.details!.session;
      return other !== undefined && other.instance === undefined;
    };
    return !lost && !registry.services.get(instance!)!.takesSessions && [...copies].every(waitsForSlot);
  }

  /** Ends the session at its instance. Its mail begins it anew. */
  #unbind(session: StickySession): void {
    const service = this.#removeFromInstance(session)!;
    this.#queueEndNotice(service, { ...session });
    session.instance = session.process = undefined;
    if (session.ended) this.#store(session);
    else this.deps.committer.put('sessions', session.id, undefined);
    this.#moveCopies(session);
    this.tellEnded(service);
    this.deps.agenda.addService(service);
  }

  #freeKey(session: StickySession): void {
    const byAddressee = this.#byKey.get(keyOf(session));
    if (byAddressee?.get(canonical(session.to)) !== session) return;
    byAddressee.delete(canonical(session.to));
    if (byAddressee.size === 0) this.#byKey.delete(keyOf(session));
  }

  #close(session: StickySession): void {
    this.idling.cancel(session.idle);
    this.#freeKey(session);
    this.#byId.delete(session.id);
    if (session.instance !== undefined || session.ended) this.deps.committer.put('sessions', session.id, undefined);
    const service = this.#removeFromInstance(session);
    if (service === undefined) return;
    this.#queueEndNotice(service, session);
    this.tellEnded(service);
    this.deps.agenda.addService(service);
  }

  #store({ id, namespace, user, key, to, instance, process, ended, lost }: StickySession): void {
    const record: SessionRecord = { namespace, user, key, to, instance, process, ended, lost };
    this.deps.committer.put('sessions', id, pack(record).toBytes());
  }
}

export function sessionLost({ key, to }: StickySession, outcome: Failure['outcome']): Failure {
  const cause = `the instance ${describeProfile(to)} that had the session ${JSON.stringify(key)} is gone`;
  return failure('SESSION_LOST', `${cause}. Start again with a new sticky key, or after endSession().`, { outcome });
}

function ownerOf({ namespace, user }: Pick<SessionRecord, 'namespace' | 'user'>): string {
  return JSON.stringify([namespace, user]);
}

function keyOf(session: Pick<SessionRecord, 'namespace' | 'user' | 'key'>): string {
  return ownerOf(session) + session.key;
}
