import type { Deadline } from '../../../sdk/base/deadlines.js';
import { Ring } from '../../../sdk/base/ring.js';
import type { Handed } from '../../../sdk/protocol/operations.js';
import type { Identity } from '../../../sdk/protocol/profile.js';
import type { Declaration, Sender, ServiceInfo } from '../../../sdk/protocol/types.js';
import { type CompiledEvent, shareSchemas } from '../../schema/events.js';
import { Consumer } from './consumer.js';
import { type Copy, type Leased, precedes } from './copy.js';
import type { Filter } from './filter.js';
import type { Attachment } from './link.js';
import { weightOf } from './registration-bytes.js';

export const KEYED_RECONNECT_MS = 3_600_000;
const KEYLESS_RECONNECT_MS = 60_000;

/** A `get` that has not been answered. */
export interface WaitingGet {
  readonly filter: Filter;
  /** It only wants to know when there is a match that it could take, and is answered with nothing. */
  readonly isProbe: boolean;
  take(message: Handed | undefined): void;
}

const tagOf = ({ tag }: Leased) => tag;

/** A registration, with a connection unless it is warm. */
export class Service {
  declaration!: Declaration;
  identity!: Identity;
  /** Of its declaration, against `limits.registrationBytes`. */
  weight = 0;
  active = true;
  priority = 0;
  consumers: Consumer[] = [];
  attachment: Attachment | undefined = undefined;
  /** The process that last had the connection. */
  processId: string | undefined = undefined;
  /** By an operator. */
  paused = false;
  /** It has mail accepted for a pool, and takes none. */
  standby = false;
  sessions = 0;
  /** Its name is another user's, which it has been allowed to share. */
  guest = false;
  /** How many things it waits for that no mail may overtake, such as a body or a reflex. */
  stalls = 0;
  /** Its new sessions that are not on disk yet. */
  bindings = 0;
  /** The copies that a hook is deciding on, behind which it may have nothing. */
  heldUpBy: Copy[] = [];
  isOnAgenda = false;
  readonly leases = new Ring(tagOf);
  lastTag = 0;
  lastMailAt = 0;
  gets: WaitingGet[] = [];
  leaseTimer: Deadline<Service> | undefined = undefined;
  absenceTimer: Deadline<Service> | undefined = undefined;
  readonly #roomListeners: (() => void)[] = [];
  #draining = false;
  #sender: Sender | undefined = undefined;

  constructor(
    readonly id: string,
    readonly namespace: string,
    /** The user that a reflex said it is. */
    readonly owner: string | undefined,
  ) {}

  /** It is closing or has yet to start, and takes no mail. */
  get draining(): boolean {
    return this.#draining;
  }

  set draining(draining: boolean) {
    this.#draining = draining;
    for (const { addresses } of this.consumers) for (const address of addresses) address.consumerChanged();
  }

  get present(): boolean {
    return this.attachment !== undefined && this.active;
  }

  get available(): boolean {
    return this.present && !this.#draining && !this.paused && !this.standby;
  }

  get isHeldUp(): boolean {
    return this.stalls + this.bindings + this.heldUpBy.length > 0;
  }

  get takesSessions(): boolean {
    return this.sessions < (this.declaration.maxSessions ?? Infinity);
  }

  get reconnectTimeoutMs(): number {
    const { reconnectTimeoutMs, key } = this.declaration;
    return reconnectTimeoutMs ?? (key === undefined ? KEYLESS_RECONNECT_MS : KEYED_RECONNECT_MS);
  }

  get leavesByDefault(): boolean {
    return (this.declaration.disconnect ?? this.declaration.reconnectTimeoutMs) === undefined;
  }

  /** Whether its link is gone, and nothing says that it will want all its broadcasts: it may be a closed tab. */
  get hasVanished(): boolean {
    return this.attachment === undefined && (this.declaration.disconnect ?? this.declaration.key) === undefined;
  }

  /** A pure sender with no name is of no interest to anybody. */
  get listed(): boolean {
    return this.identity.name !== undefined || this.consumers.length > 0;
  }

  get sender(): Sender {
    const { id, name, user, machine } = this.identity;
    return (this.#sender ??= Object.freeze(withoutUndefined({ id, name, user, machine })));
  }

  isHeldUpFor(copy: Copy): boolean {
    return this.heldUpBy.length > 0 && this.heldUpBy.some((other) => !precedes(copy, other));
  }

  getFor(copy: Copy): WaitingGet | undefined {
    return this.gets.find(({ filter }) => filter.matches(copy));
  }

  /** Answers the probes that the copy matches. Returns whether there were any. */
  answerProbes(copy: Copy): boolean {
    const probes = this.gets.filter(({ isProbe, filter }) => isProbe && filter.matches(copy));
    for (const probe of probes) probe.take(undefined);
    return probes.length > 0;
  }

  /** Answers its waiting gets with nothing. */
  cancelGets(): void {
    for (const get of this.gets) get.take(undefined);
  }

  /** Calls the listener once, when it may next have gained room. */
  onRoom(listener: () => void): void {
    this.#roomListeners.push(listener);
  }

  announceRoom(): void {
    while (this.#roomListeners.length > 0) this.#roomListeners.pop()!();
  }

  setDeclaration(declaration: Declaration, events: Map<string, CompiledEvent>): void {
    const { name, user, machine, type, properties, status, priority } = (this.declaration = declaration);
    this.identity = withoutUndefined({ id: this.id, name, user, machine, type, properties });
    this.#sender = undefined;
    events.forEach(shareSchemas);
    this.weight = weightOf(declaration);
    this.active = status !== 'inactive';
    this.standby = declaration.standby === true;
    this.priority = priority ?? 0;
    // A new schema makes a new consumer, which is offered again what the old one refused.
    this.consumers = [...events].map(([event, one]) => {
      const known = this.consumers.find((consumer) => consumer.event === event);
      const same =
        known !== undefined && known.validator === one.validator && known.pull === (one.declaration.pull === true);
      if (!same) return new Consumer(this, event, one);
      known.configure(one);
      return known;
    });
  }

  info(): ServiceInfo {
    const events = this.consumers.map(({ event, compiled, queues, held }) => {
      const waiting = queues.reduce((sum, queue) => sum + queue.waiting, 0);
      return [event, { ...compiled.declaration, waiting, running: held }] as const;
    });
    const status = this.active ? 'active' : 'inactive';
    const connected = this.attachment !== undefined;
    const rare = withoutUndefined({
      paused: this.paused || undefined,
      standby: this.standby || undefined,
      sessions: this.sessions || undefined,
      maxSessions: this.declaration.maxSessions,
    });
    return {
      ...this.identity,
      status,
      priority: this.priority,
      connected,
      ...rare,
      events: Object.fromEntries(events),
    };
  }
}

function withoutUndefined<T extends object>(fields: T): T {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as T;
}
