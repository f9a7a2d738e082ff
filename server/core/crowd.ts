import { Waitlist } from '../base/waitlist.js';
import { noteRoom } from './cohort.js';
import type { Crew } from './crew.js';
import type { Copy } from './message.js';
import { type Queue, turnOf } from './queue.js';
import type { Service } from './service.js';

/** Of a service that has mail at more addresses than this, only the first queue is listed. */
const FEW_ADDRESSES = 16;

/** Lets services have mail again, and gives what the dispatcher is then to wake. */
export type Resume = () => readonly (Service | Crowd)[];

/** Keeps all mail from the service while a reflex thinks about a copy for it. */
export function stall(service: Service, copy: Copy): Resume {
  service.stalls++;
  service.awaited = copy;
  return () => {
    service.awaited = undefined;
    return unstall([service]);
  };
}

/** The same for all that the copy is addressed to. One has just been offered it, so their crowd is not halted yet. */
export function halt(copy: Copy): Resume {
  const { address } = copy.queue;
  const { crew } = address;
  const last = crew.all[0]!.service.crowd;
  const crowd = last?.size === crew.all.length && last.covers(crew) ? last : new Crowd(crew);
  crowd.isHalted = true;
  address.halt = { copy, crowd };
  return () => {
    address.halt = undefined;
    return crowd.resume();
  };
}

function unstall(services: readonly Service[]): readonly Service[] {
  for (const service of services) service.stalls--;
  services.forEach(noteRoom);
  return services;
}

/**
 * Services that can be halted without touching each. They still count as ready, and the dispatcher lists here the
 * queues that it would have served. A service is in one crowd at a time.
 */
export class Crowd {
  isHalted = false;
  /** It shrinks as newer crowds take its members. */
  size = 0;
  /** They stay when it is halted again before their turn, which costs nothing. */
  readonly queues = new Waitlist<Queue>();
  /** The crews that are known to have only members, by its size at the time. */
  readonly #covered = new WeakMap<Crew, number>();
  readonly #stalled: Service[] = [];

  constructor({ all }: Crew) {
    for (const { service } of all) {
      // Mail for one alone must not break up a large crowd, which would have to be gathered again.
      if (service.isHalted || all.length === 1) {
        this.stall(service);
        continue;
      }
      if (service.crowd !== undefined) service.crowd.size--;
      service.crowd = this;
      this.size++;
    }
  }

  covers(crew: Crew): boolean {
    if (this.#covered.get(crew) === this.size) return true;
    if (crew.all.length > this.size || crew.all.some(({ service }) => service.crowd !== this)) return false;
    this.#covered.set(crew, this.size);
    return true;
  }

  resume(): ReturnType<Resume> {
    this.isHalted = false;
    return [this, ...unstall(this.#stalled.splice(0))];
  }

  /** Has a service count as not ready until the halt ends. */
  stall(service: Service): void {
    service.stalls++;
    this.#stalled.push(service);
  }

  /** Sees to it that the mail which waits for a member is looked at when the halt ends. */
  defer(service: Service): void {
    const hasMany = service.consumers.some(({ lineup }) => lineup.heap.entries.length > FEW_ADDRESSES);
    for (const { lineup } of service.consumers) {
      const heads = hasMany ? [lineup.first] : lineup.queues.map(({ head }) => head);
      for (const head of heads) if (head !== undefined) this.queues.add(head.queue, turnOf(head));
    }
    if (hasMany) this.stall(service);
  }
}
