// A partition with no sockets, no disk and no reflex files. All that the model test knows of its parts is here.
import { pino } from 'pino';
import { encode } from '../../dist/sdk/protocol/encode.js';
import { failure } from '../../dist/sdk/protocol/errors.js';
import { parseId } from '../../dist/sdk/protocol/ids.js';
import { defaultLimits } from '../../dist/server/config/index.js';
import { Message } from '../../dist/server/core/model/message.js';
import { Route } from '../../dist/server/core/model/route.js';
import { Partition } from '../../dist/server/core/partition.js';

/** No timer fires in a run, so that a seed always plays the same. */
export const NEVER_MS = 3_600_000;
const NAMESPACE = 'default';
const REJECTED = { is: 'rejected', reason: failure('REJECTED', 'not for this one') };

function memoryJournal() {
  const bodies = new Map();
  return {
    acquire: async () => ({ epoch: 1, storeId: 'model' }),
    async load() {},
    scan: async () => [],
    read: async (table, keys) => keys.map(() => undefined),
    readBodies: async (keys) => keys.map((key) => bodies.get(key)?.slice()),
    async commit(batch) {
      for (const { table, key, value } of batch)
        if (table === 'bodies') bodies.set(key, value && Uint8Array.from(value));
    },
    room: async () => Infinity,
    async close() {},
  };
}

function attachmentOf(processId, link) {
  const silent = { confirm() {}, report() {}, notify() {}, position: 0, seen: 0, congested: false };
  return { link: { ...silent, ...link }, address: 'in-process', process: { id: processId, startedAt: 0 }, close() {} };
}

const then = (value, next) => (value instanceof Promise ? value.then(next) : next(value));

/**
 * Messages are known by their `seq`, and services by their `id`. `on` is told of them: `accepted(seq)`,
 * `counted(seq, copies)`, `delivered(id, seq, tag)`, `revoked(id, seq)`, `settled(seq, how, reason)` and
 * `logged(line)`. It may have the hooks `choose(seq, ids)`, which gives an id, and `rejects(seq, id)`.
 */
export async function openPartition(on = {}) {
  const log = pino({ level: 'error' }, { write: (line) => on.logged?.(line) });
  const core = new Partition(memoryJournal(), { ...defaultLimits, requestGraceMs: NEVER_MS }, log);
  core.policy = {
    screen() {},
    chooses: () => on.choose !== undefined,
    steers: () => (on.choose ?? on.rejects) !== undefined,
    choose({ copy, pool, has }) {
      const byId = new Map(pool.filter(has).map((one) => [one.service.id, one]));
      return then(on.choose(copy.message.seq, [...byId.keys()]), (id) => byId.get(id));
    },
    inspect: ({ message }, { id }) =>
      then(on.rejects?.(message.seq, id), (rejects) => (rejects ? REJECTED : undefined)),
    observers: {
      accepted: ({ seq }) => on.accepted?.(seq),
      refusedMessage() {},
      settled: ({ message }, how, reason) => on.settled?.(message.seq, how, reason),
    },
  };
  await core.acquire();
  await core.recover();

  const service = (id) => core.registry.services.get(id);
  const messages = new Map();
  const report = (seq, { copies, overflowed = 0 }) => {
    // A stored copy for a full mailbox is made, as a dead letter.
    if (copies !== undefined) on.counted?.(seq, copies + (messages.get(seq).route.stored ? overflowed : 0));
  };
  const laneOf = (sender) => {
    const lane = core.lanes.claim(core.lanes.get(sender, NAMESPACE, undefined), NEVER_MS);
    if (lane.attachment === undefined) lane.attach(attachmentOf(sender, { report }));
    return lane;
  };

  return {
    core,
    join(id, declaration, processId = id) {
      const deliver = ({ message, tag }) => on.delivered?.(id, message.seq, tag);
      const notify = (name, notice) => {
        if (name === 'kept') deliver(service(id).leases.get(notice.tag));
        if (name === 'cancel') on.revoked?.(id, parseId(notice.id).seq);
      };
      const link = { deliver, notify };
      core.presence.start(core.presence.join(id, NAMESPACE, undefined, declaration, attachmentOf(processId, link)));
    },
    redeclare: (id, declaration) => core.presence.redeclare(service(id), declaration),
    beginClosing: (id) => core.presence.drain(service(id)),
    loseLink: (id) => core.presence.depart(service(id), false),
    endGrace: (id) => core.suspensions.abandon(id),
    leave: (id, mode) => core.presence.depart(service(id), true, mode),
    pause: (id) => core.pauses.add(NAMESPACE, { id }),
    resume: (id) => core.pauses.lift(NAMESPACE, { id }),
    setQuotas: (quotas) => core.policyChanged(quotas),
    isHeldUp: (id) => service(id).isHeldUp,

    send(sender, seq, params, body, { headers, ...details } = {}) {
      const message = new Message(new Route(laneOf(sender), { id: sender }, params), seq, encode(body));
      for (const [name, value] of Object.entries({ ...details, headers: headers && encode(headers) }))
        if (value !== undefined) message.more[name] = value;
      messages.set(seq, message);
      core.sequencer.submit(message);
      return message.id;
    },
    clear: (seq) => core.sequencer.withdraw('clear', messages.get(seq).route.lane, seq),
    endSession: (key) => core.sessions.end({ namespace: NAMESPACE, user: undefined }, key),
    /** How many of its copies are open, or yet to be made. */
    owed: (seq) => messages.get(seq).open + (messages.get(seq).details?.unissued ?? 0),
    /** As the cache does when it needs the room. */
    evictBodies() {
      for (const message of messages.values())
        if (message.route.stored && message.copies().every(({ state }) => state !== 'new')) message.body = undefined;
    },

    /** `taken` is called in the same task as the grant, after `delivered`. */
    get(id, match, taken) {
      void core.gets.get(service(id), match, NEVER_MS);
      const get = service(id).gets.at(-1);
      const take = get.take.bind(get);
      get.take = (handed) => {
        take(handed);
        if (handed === undefined) return;
        const { seq } = service(id).leases.get(handed.tag).message;
        on.delivered?.(id, seq, handed.tag);
        taken?.(seq);
      };
    },
    ack: (id, tag) => core.leases.acknowledge(service(id), tag),
    nack: (id, tag, retryable) => core.leases.refuse(service(id), tag, { reason: 'no', retryable }),
    prefetch: (id, event, count, recallFrom) => core.leases.prefetch(service(id), event, count, recallFrom),

    /** Resolves once commits and reads, and those that they lead to, are done. */
    async rest() {
      const progressOf = ({ lastTag, sessions, stalls, bindings }) => [lastTag, sessions, stalls, bindings];
      const state = () => [core.capacity.copies, ...[...core.registry.services.values()].flatMap(progressOf)].join();
      for (let before; before !== state();) {
        before = state();
        await core.committer.flush();
        await core.committer.flush();
      }
    },
    async close() {
      for (const one of core.registry.services.values()) one.cancelGets();
      await core.close();
    },
  };
}
