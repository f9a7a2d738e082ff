import { SHORT } from './catalogs.js';
import type { Search } from './filters.js';
import type { Copy } from './message.js';
import type { Partition } from './partition.js';
import { earlierOf, firstTurnOf, type Queue, turnOf } from './queue.js';
import type { Consumer } from './service.js';

type Finding = Copy | undefined | 'unknown';

/** The first match in all the queues that the consumer may take from now. */
export function firstMatch(core: Partition, consumer: Consumer, search: Search): Copy | undefined {
  const isOpen = ({ queue }: Copy) => core.dispatches(queue) && consumer.isOpenTo(queue.address);
  if (search.id !== undefined) return named(core, consumer, search).filter(isOpen).reduce(earlierOf, undefined);
  const found = findAcross(core, consumer, search, -Infinity);
  if (found === undefined || (found !== 'unknown' && isOpen(found))) return found;
  return consumer.lineup.earliest((queue) => {
    const first = queue.find(search);
    return first !== undefined && isOpen(first) ? first : undefined;
  }, consumer.service.takesSessions);
}

/** Matches in all the consumer's queues, which include the `limit` oldest. */
export function oldestMatches(core: Partition, consumer: Consumer, search: Search, limit: number): Copy[] {
  if (search.id !== undefined) return named(core, consumer, search);
  const across = oldestOf(limit, (from) => findAcross(core, consumer, search, from));
  return across ?? consumer.lineup.queues.flatMap((queue) => oldestIn(queue, search, limit));
}

export function oldestIn(queue: Queue, search: Search, limit: number): Copy[] {
  return oldestOf(limit, (from, last) => queue.find(search, from, last))!;
}

/** The first `limit` of each priority. Undefined if `find` cannot tell. */
function oldestOf(limit: number, find: (from: number, last?: Copy) => Finding): Copy[] | undefined {
  const found: Copy[] = [];
  for (let copy = find(-Infinity); copy !== undefined;) {
    if (copy === 'unknown') return undefined;
    const { priority } = copy.message.route;
    found.push(copy);
    if (found.at(-limit)?.message.route.priority !== priority) copy = find(turnOf(copy) + 1, copy);
    else copy = priority === 0 ? undefined : find(firstTurnOf(priority - 1), copy.queue.lastOf(priority));
  }
  return found;
}

/** For a search that has an id, which its sender's lane finds with no index. */
function named({ lanes }: Partition, consumer: Consumer, { id, matches }: Search): Copy[] {
  return lanes.queuedCopies(id!).filter((copy) => waitsFor(copy, consumer) && matches(copy));
}

/** Searches many queues as one. It gives up after as many misses, or copies for others, as it has queues. */
function findAcross(core: Partition, consumer: Consumer, { clue, matches }: Search, from: number): Finding {
  let patience = consumer.lineup.size;
  if (clue === undefined || patience <= SHORT) return 'unknown';
  const catalogs = core.addresses.catalogsFor(consumer);
  // Evicting a kind would mean passing the backlogs of other services again.
  if (!catalogs.hasRoomFor(clue)) return 'unknown';
  const endsSearch = (copy: Copy) => (waitsFor(copy, consumer) && matches(copy)) || --patience <= 0;
  const found = catalogs.find(clue, endsSearch, from, (passed) => !waitsFor(passed, consumer) && --patience <= 0);
  return patience > 0 ? found : 'unknown';
}

function waitsFor({ queue }: Copy, consumer: Consumer): boolean {
  return consumer.addresses.has(queue.address) && queue.isFor(consumer);
}
