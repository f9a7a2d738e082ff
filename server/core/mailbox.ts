import { MAX_TIMER_MS } from '../../sdk/base/time.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import type { Handed } from '../../sdk/protocol/operations.js';
import { matchesText } from '../../sdk/protocol/profile.js';
import type { MessageProfile, WaitingEnvelope } from '../../sdk/protocol/types.js';
import type { Limits } from '../config/limits.js';
import { suits } from './candidates.js';
import { searchFor } from './filters.js';
import { firstMatch, oldestMatches } from './lookup.js';
import { type Message, waitingEnvelopeOf } from './message.js';
import { nextCopyFor } from './next-copy.js';
import type { Partition } from './partition.js';
import { readAhead } from './queue.js';
import type { Consumer, Puller, Service } from './service.js';

/** How much mail a listing passes that the service's schema refuses or a reflex hides. Each body must be read. */
const MAX_HIDDEN = 10_000;

/** Leases the first match among the service's events without a handler, waiting up to `timeoutMs` for one. */
export function pull(
  core: Partition,
  service: Service,
  match: MessageProfile,
  timeoutMs: number,
): Promise<Handed | undefined> {
  return new Promise((resolve) => {
    let timer: NodeJS.Timeout | undefined;
    const puller: Puller = {
      ...searchFor(match),
      take(message) {
        clearTimeout(timer);
        service.pullers = service.pullers.filter((other) => other !== puller);
        resolve(message);
      },
    };
    const giveUp = () =>
      mayBeOnItsWay(core, service, puller) ? (timer = setTimeout(giveUp, 1)) : puller.take(undefined);
    service.pullers = [...service.pullers, puller];
    core.dispatcher.wake(service);
    if (!service.pullers.includes(puller)) return;
    if (timeoutMs === 0) giveUp();
    else timer = setTimeout(giveUp, Math.min(timeoutMs, MAX_TIMER_MS));
  });
}

/** Mail that is being read from disk, or that a reflex holds up, was there in time for a `get`. */
function mayBeOnItsWay(core: Partition, service: Service, puller: Puller): boolean {
  // There is no telling when a store that is failing will let it go.
  if (!service.isHeldUp || core.segments.readsFail || core.committer.isBackedUp) return false;
  const judged = [...service.crowds.flatMap(({ copies }) => copies), service.awaited ?? []]
    .flat()
    .filter(puller.matches);
  const isJudged = ({ addresses }: Consumer) => judged.some(({ queue }) => addresses.has(queue.address));
  const isQueued = (consumer: Consumer) =>
    nextCopyFor(core, consumer) !== undefined && firstMatch(core, consumer, puller) !== undefined;
  return service.consumers.some(
    (one) => one.pull && matchesText(puller.event, one.event) && (isJudged(one) || isQueued(one)),
  );
}

export function listTooLarge({ listBytes }: Limits): ReflexError {
  return new ReflexError('TOO_LARGE', `the list is over limits.listBytes of ${listBytes}. Ask for less.`);
}

/** What waits that the service could be given, oldest first. A reflex that hides a message hides its envelope too. */
export async function listEnvelopes(
  core: Partition,
  service: Service,
  match: MessageProfile,
  limit: number,
): Promise<WaitingEnvelope[]> {
  const search = searchFor(match);
  const consumers = service.consumers.filter(({ event }) => matchesText(search.event, event));
  const judged = new Set<Message>();
  const envelopes: WaitingEnvelope[] = [];
  let headerBytes = 0;
  // Mail that turns out to be hidden leaves room, so the search goes deeper.
  for (let depth = limit; ; depth *= 2) {
    const found = consumers.flatMap((consumer) =>
      oldestMatches(core, consumer, search, depth).map((copy) => ({ copy, consumer })),
    );
    found.sort((a, b) => a.copy.message.rank - b.copy.message.rank);
    for (const { copy, consumer } of found.slice(0, depth)) {
      if (judged.has(copy.message)) continue;
      if (judged.size - envelopes.length > MAX_HIDDEN) return envelopes;
      judged.add(copy.message);
      if (copy.message.body === undefined) await core.segments.load(readAhead(copy));
      if (copy.state !== 'queued' || copy.message.body === undefined || !suits(copy.message, consumer)) continue;
      const verdict = await core.policy.inspect(copy, service);
      if (verdict !== undefined && verdict.is !== 'changed') continue;
      const headers = verdict === undefined ? copy.message.details?.headers : verdict.headers;
      // Before they are decoded, when they take many times as much.
      if ((headerBytes += headers?.length ?? 0) > core.limits.listBytes) throw listTooLarge(core.limits);
      if (envelopes.push(waitingEnvelopeOf(copy, headers)) === limit) return envelopes;
    }
    if (found.length < depth) return envelopes;
  }
}
