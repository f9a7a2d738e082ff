import { randomUUID } from 'node:crypto';
import type { Deadline } from '../../sdk/base/deadlines.js';
import { now } from '../../sdk/base/time.js';
import { Span } from '../../sdk/protocol/bytes.js';
import { encode } from '../../sdk/protocol/encode.js';
import { failure, type Failure } from '../../sdk/protocol/errors.js';
import { pack, unpack } from '../../sdk/protocol/frames.js';
import { canonical, describeProfile, type ProfileFields } from '../../sdk/protocol/profile.js';
import { STICKY_HEADER } from '../../sdk/protocol/types.js';
import { merged } from '../base/merged.js';
import { datedKey } from '../store/dated-keys.js';
import type { Address } from './address.js';
import type { Lane } from './lane.js';
import { type Copy, type Details, headersOf, type Message } from './message.js';
import type { Partition } from './partition.js';
import { digest } from './presence.js';
import type { Route } from './route.js';
import type { Service } from './service.js';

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

const STORE_RETRY_MS = 250;

/** Binds the messages that share a `sticky` key to the instance that takes the first of them. */
export class Sessions {
  readonly idling = this.core.deadlines<StickySession>((session) => this.#idled(session));
  readonly absences = this.core.deadlines<Service>((service) => this.lose(service));
  readonly #byId = new Map<string, StickySession>();
  /** By user and key, then by addressee. */
  readonly #byKey = new Map<string, Map<string, StickySession>>();
  readonly #byInstance = new Map<string, { sessions: Set<StickySession>; absence?: Deadline<Service> }>();
  /** Sessions that are over, of an instance that has no connection to hear of it. */
  readonly #untold = new WeakMap<Service, StickySession[]>();
  /** Instances that are still stalled, once for each binding that is now on disk. */
  readonly #stored: Service[] = [];

  /** What `#byKey` is searched with, which is costly to spell out for each message. */
  readonly #termsOfRoutes = new WeakMap<Route, { owner: string; addressee: string }>();

  constructor(readonly core: Partition) {}

  /** Where an arriving message is to wait, or why it cannot. */
  admit({ route, details }: Message): Address | Failure {
    const session = this.#find(route, details!.sticky!);
    if (session === undefined && this.#byId.size >= this.core.limits.sessions)
      return this.core.capacity.full('the server', 'sessions');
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
    if (session.lost) this.core.outcomes.fail(copy, sessionLost(session, 'refused'));
    else this.core.backlog.move(copy, this.#addressOf(copy.message.route, session).main);
    return !session.lost;
  }

  /** Gives the session of a copy that is in no queue to `service`, where its copies then wait in their order. */
  bind(opener: Copy, service: Service): void {
    const { backlog, dispatcher } = this.core;
    const session = opener.message.details!.session!;
    session.instance = service.id;
    session.process = digest(service.processId);
    this.#enrol(session);
    this.#store(session);
    void this.#stallUntilStored(service);
    for (const copy of session.copies) {
      backlog.transfer(copy, this.#addressOf(copy.message.route, session).main);
      if (copy === opener) dispatcher.place(copy);
    }
    if (service.takesSessions) return;
    // New sessions that a reflex has chosen it for must not wait for a place that is now gone.
    for (const queue of service.consumers.flatMap(({ lineup, reserved }) => (reserved > 0 ? lineup.queues : [])))
      if (queue.address.opens && queue.chosen !== undefined) dispatcher.chooseAgain(queue);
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
    const { dispatcher, outcomes } = this.core;
    dispatcher.together(() => {
      for (const session of this.#byInstance.get(service.id)?.sessions ?? []) {
        this.#discharge(session);
        this.#noteEnd(service, session);
        session.lost = true;
        this.#store(session);
        this.#startIdling(session);
        // Last to first, since failing one lets the next with its `orderKey` through.
        for (const copy of [...session.copies].reverse()) {
          if (copy.waits && copy.state !== 'new')
            outcomes.fail(copy, sessionLost(session, copy.history === 'fresh' ? 'refused' : 'unknown'));
        }
      }
    });
  }

  /** Tells a connected instance which of its process's sessions are over. */
  tellEnded(service: Service): void {
    const sessions = this.#untold.get(service);
    if (sessions === undefined || service.attachment === undefined) return;
    this.#untold.delete(service);
    for (const session of sessions) {
      // Its handlers know a session by user and key, and another with those may have begun there.
      const namesakes = [...(this.#byKey.get(keyOf(session))?.values() ?? [])];
      const goesOn = namesakes.some(({ instance, lost }) => instance === service.id && !lost);
      if (!goesOn && session.process === digest(service.processId))
        service.attachment.link.notify('sessionEnded', { sticky: session.key, user: session.user });
    }
  }

  /** Follows the services' recovery. */
  restore(id: string, value: Uint8Array): void {
    const { limits, registry } = this.core;
    const session = this.#add(id, unpack(Span.of(value)) as SessionRecord);
    const service = registry.services.get(session.instance!);
    this.#startIdling(session);
    if (service === undefined && session.instance !== undefined) session.lost = true;
    if (service === undefined || session.lost) return;
    this.#enrol(session);
    // A client waits up to five seconds between its tries.
    this.away(service, limits.requestGraceMs + 2 * limits.arrivalGraceMs);
  }

  /** Nothing is delivered before the binding is on disk, so that no restart can give the session to another. */
  async #stallUntilStored(service: Service): Promise<void> {
    const { core } = this;
    service.stalls++;
    while ((await core.committer.flush()) !== undefined && !core.stopped)
      await core.conditions.within(STORE_RETRY_MS, () => core.stopped);
    if (this.#stored.push(service) === 1) queueMicrotask(() => this.#freeStored());
  }

  /** All of one commit at once, so that they share evenly the new sessions that wait. */
  #freeStored(): void {
    const { dispatcher } = this.core;
    dispatcher.together(() => {
      for (const service of this.#stored.splice(0)) {
        service.stalls--;
        dispatcher.wake(service);
      }
    });
  }

  #noteEnd(service: Service, session: StickySession): void {
    if (!this.#untold.has(service)) this.#untold.set(service, []);
    this.#untold.get(service)!.push(session);
  }

  #find(route: Route, key: string): StickySession | undefined {
    let terms = this.#termsOfRoutes.get(route);
    if (terms === undefined)
      this.#termsOfRoutes.set(route, (terms = { owner: ownerOf(route.lane), addressee: canonical(route.profile) }));
    return this.#byKey.get(terms.owner + key)?.get(terms.addressee);
  }

  #addressOf({ lane, profile, event }: Route, session: StickySession | undefined): Address {
    const { addresses } = this.core;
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

  #enrol(session: StickySession): void {
    const held = this.#byInstance.get(session.instance!) ?? { sessions: new Set<StickySession>() };
    this.#byInstance.set(session.instance!, held);
    this.core.registry.services.get(session.instance!)!.sessions = held.sessions.add(session).size;
  }

  /** Returns the instance, if the session held one of its places. */
  #discharge(session: StickySession): Service | undefined {
    const held = this.#byInstance.get(session.instance!);
    if (!held?.sessions.delete(session)) return undefined;
    if (held.sessions.size === 0) {
      this.absences.cancel(held.absence);
      this.#byInstance.delete(session.instance!);
    }
    const service = this.core.registry.services.get(session.instance!)!;
    service.sessions = held.sessions.size;
    return service;
  }

  #startIdling(session: StickySession): void {
    const declared = this.core.registry.services.get(session.instance!)?.declaration.sessionIdleMs;
    this.idling.cancel(session.idle);
    if (session.instance === undefined && session.copies.size > 0) return;
    session.idle = this.idling.add(now() + (declared ?? this.core.limits.sessionIdleMs), session);
  }

  #idled(session: StickySession): void {
    if (session.copies.size === 0) this.#close(session);
    else if (this.#blocksItself(session)) this.core.dispatcher.together(() => this.#unbind(session));
    else this.#startIdling(session);
  }

  /** Whether all its mail waits, by `orderKey`, behind sessions that in turn wait for a place such as its own. */
  #blocksItself({ copies, instance, lost }: StickySession): boolean {
    const { backlog, registry } = this.core;
    const waitsForPlace = (copy: Copy) => {
      const other = backlog.gates.blockerOf(copy)?.details!.session;
      return other !== undefined && other.instance === undefined;
    };
    return !lost && !registry.services.get(instance!)!.takesSessions && [...copies].every(waitsForPlace);
  }

  /** Ends the session at its instance. Its mail begins it anew. */
  #unbind(session: StickySession): void {
    const service = this.#discharge(session)!;
    this.#noteEnd(service, { ...session });
    session.instance = session.process = undefined;
    if (session.ended) this.#store(session);
    else this.core.committer.put('sessions', session.id, undefined);
    for (const copy of session.copies) this.core.backlog.move(copy, this.#addressOf(copy.message.route, session).main);
    this.tellEnded(service);
    this.core.dispatcher.wake(service);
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
    if (session.instance !== undefined || session.ended) this.core.committer.put('sessions', session.id, undefined);
    const service = this.#discharge(session);
    if (service === undefined) return;
    this.#noteEnd(service, session);
    this.tellEnded(service);
    this.core.dispatcher.wake(service);
  }

  #store({ id, namespace, user, key, to, instance, process, ended, lost }: StickySession): void {
    const record: SessionRecord = { namespace, user, key, to, instance, process, ended, lost };
    this.core.committer.put('sessions', id, pack(record).toBytes());
  }
}

export function sessionLost({ key, to }: StickySession, outcome: Failure['outcome']): Failure {
  const cause = `the instance ${describeProfile(to)} that had the session ${JSON.stringify(key)} is gone`;
  return failure('SESSION_LOST', `${cause}. Start again with a new sticky key, or after endSession().`, { outcome });
}

/** Takes a settled message out of its session, so that no handler takes it for part of one. */
export function unstick(details: Details): void {
  const { [STICKY_HEADER]: _key, ...headers } = headersOf(details.headers);
  Object.assign(details, { sticky: undefined, session: undefined, headers: encode(headers) });
}

function ownerOf({ namespace, user }: Pick<SessionRecord, 'namespace' | 'user'>): string {
  return JSON.stringify([namespace, user]);
}

function keyOf(session: Pick<SessionRecord, 'namespace' | 'user' | 'key'>): string {
  return ownerOf(session) + session.key;
}
