import { Waitlist } from '../base/waitlist.js';
import type { Address } from './address.js';
import type { Copy } from './message.js';
import { type Queue, turnOf } from './queue.js';
import type { Consumer, Service } from './service.js';
import { noteRoom } from './standings.js';

/** A service is asked about each of its crowds for each copy, so at twice this many it keeps only the largest. */
const MIN_KEPT = 32;
/** Waking a service costs about as much as listing this many of its queues. */
const QUEUES_PER_WAKE = 16;

export const NO_CROWDS: readonly Crowd[] = [];

/** Lets services have mail again, and gives what the dispatcher is then to wake. */
export type Resume = () => readonly (Service | Crowd)[];

/** Keeps all mail from the service while a reflex thinks about a copy for it. */
export function stall(service: Service, copy: Copy): Resume {
  service.stalls++;
  service.awaited = copy;
  return () => {
    service.awaited = undefined;
    service.stalls--;
    noteRoom(service);
    return [service];
  };
}

/** Keeps later mail from all that the copy is addressed to, while a reflex thinks about it. */
export function halt(copy: Copy): Resume {
  const { address } = copy.queue;
  const crowd = crowdOf(address);
  crowd.halt(copy, address);
  return () => crowd.resume(copy, address);
}

/** Addresses with the same services share one, so that their mail waits in one line. */
function crowdOf(address: Address): Crowd {
  if (address.crowd?.isKept) return address.crowd;
  const { consumers } = address;
  const fits = (crowd: Crowd) =>
    crowd.isKept && crowd.size === consumers.length && consumers.every(({ service }) => service.crowds.includes(crowd));
  return (address.crowd = consumers[0]!.service.crowds.find(fits) ?? new Crowd(consumers));
}

function thinned(crowds: readonly Crowd[]): Crowd[] {
  const kept = crowds.filter(({ isKept }) => isKept).sort((a, b) => b.size - a.size);
  for (const crowd of kept.slice(MIN_KEPT)) crowd.disband();
  return crowds.filter(({ isKept, isHalted }) => isKept || isHalted);
}

/**
 * Services that can be halted without touching each. Mail before the horizon still reaches them, or one that is in two
 * crowds would have none until both were idle at once.
 */
export class Crowd {
  /** The copies that a reflex is thinking about, and the earliest of their turns. */
  readonly copies: Copy[] = [];
  horizon = Infinity;
  /** One consumer of each of its services, for as long as it is kept. */
  members: readonly Consumer[] | undefined;
  readonly size: number;
  /** What to look at when the horizon has passed it. A halt that follows another costs them nothing. */
  readonly #queues = new Waitlist<Queue>();
  /** To be woken when it next moves. */
  readonly #sleepers = new Set<Service>();

  constructor(members: readonly Consumer[]) {
    this.members = members;
    this.size = members.length;
    for (const { service } of members) this.admit(service);
  }

  get isHalted(): boolean {
    return this.horizon < Infinity;
  }

  /** Whether it is to serve for further halts. If not, its members drop it when they have too many. */
  get isKept(): boolean {
    return this.members !== undefined;
  }

  disband(): void {
    this.members = undefined;
  }

  admit(service: Service): void {
    const { crowds } = service;
    service.crowds = [...(crowds.length < 2 * MIN_KEPT ? crowds : thinned(crowds)), this];
  }

  halt(copy: Copy, address: Address): void {
    this.copies.push(copy);
    this.horizon = Math.min(this.horizon, turnOf(copy));
    address.halts = [...address.halts, this];
  }

  resume(copy: Copy, address: Address): ReturnType<Resume> {
    this.copies.splice(this.copies.indexOf(copy), 1);
    this.horizon = this.copies.reduce((earliest, other) => Math.min(earliest, turnOf(other)), Infinity);
    address.halts = address.halts.toSpliced(address.halts.indexOf(this), 1);
    const sleepers = [...this.#sleepers];
    this.#sleepers.clear();
    return [this, ...sleepers];
  }

  /** Whether its members may not have the copy yet. If so, `nextQueue` gives its queue when they may. */
  holdsUp(copy: Copy): boolean {
    if (turnOf(copy) < this.horizon) return false;
    this.#list(copy);
    return true;
  }

  /** Of those before the horizon. Turns are whole numbers. */
  nextQueue(): Queue | undefined {
    return this.#queues.take(this.horizon - 1);
  }

  /** Sees to it that all the mail of a member is looked at again. */
  defer(service: Service): void {
    // A sleeper is woken again and again, so the more there are, the more queues are worth listing instead.
    const worthListing = QUEUES_PER_WAKE * (1 + this.#sleepers.size);
    const hasMany = service.consumers.some(({ lineup }) => lineup.size > worthListing);
    if (hasMany) this.#sleepers.add(service);
    for (const { lineup } of service.consumers)
      for (const head of hasMany ? [lineup.first] : lineup.queues.map(({ head }) => head))
        if (head !== undefined) this.#list(head);
  }

  #list(copy: Copy): void {
    this.#queues.add(copy.queue, Math.max(turnOf(copy), this.horizon));
  }
}
