import { clockLead, fromSystemTime } from '../../sdk/base/time.js';
import { Span } from '../../sdk/protocol/bytes.js';
import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import { Copy, DeadLetterInfo } from './model/copy.js';
import { Forward } from './model/forward.js';
import { Message, sendIdOf } from './model/message.js';
import { Route } from './model/route.js';
import type { Partition } from './partition.js';
import { decodeEnvelopes, type DetailsRecord, type EnvelopesRecord, type RouteRecord } from './persistence/records.js';

/**
 * Rebuilds a partition's memory from its journal. Bodies stay on disk, and every service starts out warm.
 * A damaged pause, session or lane stops it: without one, mail would go where it must not, or be confirmed falsely.
 */
export async function recover(core: Partition): Promise<void> {
  const { journal } = core.committer;
  try {
    await journal.load('pauses', (key, value) => core.pauses.restore(key, value));
    await core.damaged.load('services', (id, value) => core.presence.restore(id, value));
    await journal.load('sessions', (id, value) => core.sessions.restore(id, value));
    await core.damaged.load('results', (id, value) => core.results.restore(id, value));
    await core.lanes.restore();
    await core.idempotency.restore();
    enter(core, await loadMessages(core));
  } catch (error) {
    if (error instanceof ReflexError && error.code === 'STORE_FAILED') throw error;
    throw new ReflexError(
      'STORE_FAILED',
      `the store is damaged (${messageOf(error)}). Nothing was changed; restore a backup.`,
    );
  }
}

async function loadMessages(core: Partition): Promise<Message[]> {
  const messages: Message[] = [];
  const known = new Map<string, Route>();
  const routeOf = (record: RouteRecord) => {
    const key = JSON.stringify(record);
    if (!known.has(key)) {
      const remembered = core.lanes.byOrigin.has(record.origin);
      const lane = core.lanes.get(record.origin, record.namespace, record.user);
      lane.forgotten ||= !remembered;
      known.set(key, new Route(lane, Object.freeze(record.from), record.params, record.branch));
    }
    return known.get(key)!;
  };
  const restore = (key: string, { bytes, checksum, ...record }: EnvelopesRecord) => {
    const routes = record.routes.map(routeOf);
    const lead = clockLead();
    const segment = Object.assign(core.segments.restore(key), { bytes, checksum });
    for (const [route, seq, rank, acceptedAt, offset, size, details] of record.messages) {
      const message = new Message(routes[route]!, seq, undefined);
      message.rank = rank;
      message.acceptedAt = acceptedAt + lead;
      message.size = size;
      core.segments.adopt(segment, message, offset);
      if (details === undefined) new Copy(message, core.addresses.of(message.route).main).state = 'new';
      else restoreDetails(core, message, details);
      messages.push(message);
    }
    core.segments.noteIfSparse(segment);
  };
  let failed: { error: unknown } | undefined;
  const visit = (key: string, value: Uint8Array) => {
    const record = decodeEnvelopes(value);
    try {
      restore(key, record);
    } catch (error) {
      // Some of its messages are in memory by now, so the row cannot be skipped.
      failed ??= { error };
    }
  };
  // A damaged row keeps its key, so that no new segment is written over it.
  await core.damaged.load('envelopes', visit, (key) => core.segments.restore(key));
  if (failed) throw failed.error;
  return messages;
}

function restoreDetails(
  core: Partition,
  message: Message,
  { copies, headers, takenBy, forwarded, part, session, unissued = 0, ...plain }: DetailsRecord,
): void {
  const { route } = message;
  if (headers !== undefined || takenBy !== undefined || Object.keys(plain).length > 0 || route.until !== 'accepted') {
    const remembered = plain.idempotencyKey === undefined ? undefined : core.idempotency.find(plain.idempotencyKey);
    Object.assign(message.more, plain, { headers: headers && Span.of(headers), takenBy: takenBy && new Set(takenBy) });
    message.more.expiresAt = fromSystemTime(message.more.expiresAt);
    message.more.dueAt = fromSystemTime(message.more.dueAt);
    if (remembered?.sent.id === sendIdOf(message)) message.more.remembered = remembered;
  }
  if (forwarded) {
    const { expectsReply = true, optional = false, answers = route.branch === 0 } = part ?? {};
    new Forward().add(message, { optional, answers }).expectsReply = expectsReply;
  }
  if (unissued > 0) core.copies.setUnissued(message, unissued);
  // A seed is known by being its message's first copy, so one that has ended leaves a stand-in.
  if (route.persistent && route.copies === 'all' && copies[0]![0] !== null)
    new Copy(message, core.addresses.of(route).main);
  for (const [service, attempts, state] of copies) {
    const address =
      service === null
        ? core.addresses.of(route)
        : core.addresses.get(route.lane.namespace, { id: service }, route.event);
    const copy = new Copy(message, address.main);
    copy.attempts = attempts;
    if (typeof state === 'object')
      copy.state = new DeadLetterInfo(
        state.reason,
        fromSystemTime(state.diedAt),
        state.noticed,
        state.holder,
        state.thrown,
      );
    else copy.state = 'new';
    if (session !== undefined && !copy.settled) core.sessions.join(copy, session);
  }
}

function regroup(messages: Message[]): void {
  const forwards = new Map<string, Forward>();
  const forwarded = messages.filter(({ details }) => details?.forward);
  for (const message of forwarded.sort((a, b) => a.route.branch - b.route.branch)) {
    const id = sendIdOf(message);
    forwards.set(id, forwards.get(id)?.add(message, message.more.part!) ?? message.more.forward!);
  }
}

/** Compaction and delays move messages about, so both orders are worked out again. */
function enter(core: Partition, messages: Message[]): void {
  for (const message of messages.sort((a, b) => a.seq - b.seq)) {
    const { lane } = message.route;
    lane.received = lane.decided = lane.confirmed = Math.max(lane.decided, message.seq);
    for (let copy = message.copy; copy !== undefined; copy = copy.sibling) core.copies.restore(copy);
    if (message.route.until === 'delivered') message.more.undelivered = message.open + message.more.unissued;
  }
  regroup(messages);
  const dead: Copy[] = [];
  core.backlog.lastRank = messages.sort((a, b) => a.rank - b.rank).at(-1)?.rank ?? 0;
  for (const message of messages) {
    if (message.details !== undefined) core.outcomes.watchExpiry(message);
    for (let copy = message.copy; copy !== undefined; copy = copy.sibling) {
      copy.history = 'restored';
      if (copy.state === 'new') core.enqueuer.enter(copy);
      else if (copy.state instanceof DeadLetterInfo) dead.push(copy);
    }
  }
  for (const copy of dead.sort((a, b) => (a.state as DeadLetterInfo).diedAt - (b.state as DeadLetterInfo).diedAt))
    core.deadLetters.restore(copy);
}
