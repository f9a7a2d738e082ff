import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import { Slices } from '../base/slices.js';
import type { Claim } from './dispatch/suspensions.js';
import { takeClaims } from './handover.js';
import { Copy, DeadLetterInfo } from './model/copy.js';
import { Forward } from './model/forward.js';
import { Message, sendIdOf } from './model/message.js';
import type { Partition } from './partition.js';
import { decodeEnvelopes, detailsIn, type DetailsRecord } from './persistence/records.js';
import { infoOf } from './settlement/dead-letters.js';

/**
 * Rebuilds a partition's memory from its journal. Bodies stay on disk, and every service starts out warm.
 * It runs in slices, between which the server's other partitions and its lease go on.
 * A damaged pause, session or lane stops it: without one, mail would go where it must not, or be confirmed falsely.
 */
export async function recover(core: Partition): Promise<void> {
  const { journal } = core.committer;
  try {
    await journal.load('pauses', (key, value) => core.pauses.restore(key, value));
    await core.damaged.load('services', (id, value) => core.presence.restore(id, value));
    await journal.load('sessions', (id, value) => core.sessions.restore(id, value));
    await core.quotas.restore();
    await core.lanes.restore();
    await core.idempotency.restore();
    await core.rooms.restore();
    await core.runs.restore();
    const messages = await loadMessages(core);
    await core.results.recall(messages);
    await core.results.open();
    await enter(core, messages, await takeClaims(core));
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
  // A damaged row keeps its key, so that no new segment is written over it.
  const reserve = (key: string) => core.segments.reserve(Number(key));
  let failed: { error: unknown } | undefined;
  const visit = (key: string, value: Uint8Array) => {
    const record = decodeEnvelopes(value);
    const segment = core.reader.read(key, record);
    reserve(key);
    core.segments.noteIfSparse(segment);
    messages.push(...segment.messages);
    try {
      for (const [at, message] of segment.messages.entries()) rejoin(core, message, detailsIn(record.messages[at]!));
    } catch (error) {
      // Some of its messages are counted by now, so the row cannot be skipped.
      failed ??= { error };
    }
  };
  await core.damaged.load('envelopes', visit, reserve);
  if (failed) throw failed.error;
  return messages;
}

function rejoin(core: Partition, message: Message, details: DetailsRecord | undefined): void {
  if (details === undefined) return;
  const { idempotencyKey, unissued = 0, session } = details;
  if (idempotencyKey !== undefined) core.idempotency.relink(message);
  core.copies.setUnissued(message, unissued);
  if (session !== undefined) for (const copy of message.copies()) if (!copy.settled) core.sessions.join(copy, session);
}

async function regroup(messages: Message[], slices: Slices): Promise<void> {
  const forwards = new Map<string, Forward>();
  const forwarded = messages.filter(({ details }) => details?.forward);
  await slices.each(await slices.sorted(forwarded, ({ route }) => route.branch), (message) => {
    const id = sendIdOf(message);
    forwards.set(id, forwards.get(id)?.add(message, message.more.part!) ?? message.more.forward!);
  });
}

/** Compaction and delays move messages about, so their order is worked out again. */
async function enter(core: Partition, messages: Message[], claims: Claim[]): Promise<void> {
  const slices = new Slices(() => {
    if (core.stopped) throw new ReflexError('STORE_FAILED', 'the store was closed while it was being read');
  });
  const claimedIds = new Set(claims.flatMap(({ ids }) => ids));
  const claimed = new Map<string, Message>();
  await slices.each(messages, (message) => {
    if (claimedIds.size > 0 && claimedIds.has(message.id)) claimed.set(message.id, message);
    const { lane } = message.route;
    lane.resumeAfter(message.seq);
    core.backlog.lastRank = Math.max(core.backlog.lastRank, message.rank);
    for (let copy = message.copy; copy !== undefined; copy = copy.sibling) core.copies.restore(copy);
    if (message.route.until === 'delivered') message.more.undelivered = message.open + message.more.unissued;
  });
  await regroup(messages, slices);
  const dead: Copy[] = [];
  // What is running enters first, to have its `orderKey` again.
  const running = new Set(claimed.values());
  await slices.each(await slices.sorted(messages, (one) => (running.has(one) ? 0 : one.rank)), (message) => {
    if (message.details !== undefined) core.outcomes.watchExpiry(message);
    for (let copy = message.copy; copy !== undefined; copy = copy.sibling) {
      if (copy.state === 'new') core.enqueuer.enter(copy);
      else if (copy.state instanceof DeadLetterInfo) dead.push(copy);
    }
  });
  await slices.each(claims, (claim) => {
    const service = core.registry.services.get(claim.service);
    if (service !== undefined) core.suspensions.inherit(service, claim, claimed);
  });
  await slices.each(await slices.sorted(dead, (copy) => infoOf(copy).diedAt), (copy) => core.deadLetters.restore(copy));
}
