import { Heap, type HeapEntry } from '../../../sdk/base/heap.js';
import { groupsOf } from '../../base/groups.js';
import type { Consumer } from '../model/consumer.js';
import type { Copy } from '../model/copy.js';
import { type Eligibility, fitsQuotas } from './eligibility.js';

/** A consumer's place in a group. It may be better than the truth, and is corrected when it comes out first. */
interface Entry extends HeapEntry {
  readonly consumer: Consumer;
  readonly priority: number;
  load: number;
  lastServed: number;
  /** Whether it will be reset when its service next gains room. */
  awaitsRoom: boolean;
  readonly reset: () => void;
}

/** The highest priority wins, then the least load, and equals take turns. */
function isBetter(a: Entry, b: Entry): boolean {
  if (a.priority !== b.priority) return a.priority > b.priority;
  if (a.load !== b.load) return a.load < b.load;
  return a.lastServed !== b.lastServed ? a.lastServed < b.lastServed : a.consumer.serial < b.consumer.serial;
}

/** Consumers of one address with the same schema and quotas, so that a refusal or a full quota rules them all out. */
class ConsumerGroup {
  readonly #heap = new Heap<Entry>(isBetter);

  constructor(
    readonly consumers: readonly Consumer[],
    readonly eligibility: Eligibility,
  ) {
    for (const consumer of consumers) {
      const { service, lastServed } = consumer;
      const reset = () => this.#heap.update(Object.assign(entry, { load: 0, awaitsRoom: false }));
      const entry: Entry = {
        consumer,
        priority: service.priority,
        load: 0,
        lastServed,
        awaitsRoom: false,
        reset,
        index: -1,
      };
      this.#heap.update(entry);
      // Or a service that stays busy would keep all its earlier groups from being collected.
      service.announceRoom();
    }
  }

  best(copy: Copy): Entry | undefined {
    const sample = this.consumers[0]!;
    if (copy.queue.excluded.has(sample.validator!) || !fitsQuotas(sample, copy.queue)) return undefined;
    const heap = this.#heap;
    const passed: Entry[] = [];
    let entry;
    while ((entry = heap.first) !== undefined) {
      const { consumer } = entry;
      if (!this.eligibility.hasRoom(consumer)) {
        heap.delete(awaitRoom(entry));
      } else if (entry.load !== consumer.load || entry.lastServed !== consumer.lastServed) {
        heap.update(Object.assign(awaitRoom(entry), { load: consumer.load, lastServed: consumer.lastServed }));
      } else if (this.eligibility.canTake(consumer, copy)) {
        break;
      } else {
        heap.delete(entry);
        passed.push(entry);
      }
    }
    for (const one of passed) heap.update(one);
    return entry;
  }
}

function awaitRoom(entry: Entry): Entry {
  if (!entry.awaitsRoom) entry.consumer.service.onRoom(entry.reset);
  entry.awaitsRoom = true;
  return entry;
}

/** Answers "who gets this copy?" without looking at each of thousands. */
export class ConsumerSelector {
  /** By an address's available consumers. */
  readonly #groups = new WeakMap<readonly Consumer[], ConsumerGroup[]>();

  constructor(readonly eligibility: Eligibility) {}

  /** The best of those that can take the copy now. */
  select(copy: Copy): Consumer | undefined {
    const { address, chosen } = copy.queue;
    const { available } = address;
    if (chosen !== undefined || available.length <= 1) {
      const only = chosen ?? available[0];
      return only !== undefined && this.eligibility.canTake(only, copy) ? only : undefined;
    }
    let best: Entry | undefined;
    for (const group of this.#groupsOf(available)) {
      const entry = group.best(copy);
      if (entry !== undefined && (best === undefined || isBetter(entry, best))) best = entry;
    }
    return best?.consumer;
  }

  #groupsOf(consumers: readonly Consumer[]): ConsumerGroup[] {
    let groups = this.#groups.get(consumers);
    if (groups === undefined) {
      const keyOf = ({ validator, quotas }: Consumer) =>
        `${validator?.serial} ${quotas.map(({ serial }) => serial).join()}`;
      groups = groupsOf(consumers, keyOf).map((members) => new ConsumerGroup(members, this.eligibility));
      this.#groups.set(consumers, groups);
    }
    return groups;
  }
}
