import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import { Slices } from '../base/slices.js';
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
    await core.lanes.restore();
    await core.idempotency.restore();
    await core.runs.restore();
    const messages = await loadMessages(core);
    await core.results.recall(messages);
    await core.results.open();
    await enter(core, messages);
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
async function enter(core: Partition, messages: Message[]): Promise<void> {
  const slices = new Slices(() => {
    if (core.stopped) throw new ReflexError('STORE_FAILED', 'the store was closed while it was being read');
  });
  await slices.each(messages, (message) => {
    const { lane } = message.route;
    lane.received = lane.decided = lane.confirmed = Math.max(lane.decided, message.seq);
    core.backlog.lastRank = Math.max(core.backlog.lastRank, message.rank);
    for (let copy = message.copy; copy !== undefined; copy = copy.sibling) core.copies.restore(copy);
    if (message.route.until === 'delivered') message.more.undelivered = message.open + message.more.unissued;
  });
  await regroup(messages, slices);
  const dead: Copy[] = [];
  await slices.each(await slices.sorted(messages, ({ rank }) => rank), (message) => {
    if (message.details !== undefined) core.outcomes.watchExpiry(message);
    for (let copy = message.copy; copy !== undefined; copy = copy.sibling) {
      if (copy.state === 'new') core.enqueuer.enter(copy);
      else if (copy.state instanceof DeadLetterInfo) dead.push(copy);
    }
  });
  await slices.each(await slices.sorted(dead, (copy) => infoOf(copy).diedAt), (copy) => core.deadLetters.restore(copy));
}
