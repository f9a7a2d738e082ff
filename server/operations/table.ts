import { now } from '../../sdk/base/time.js';
import { encode } from '../../sdk/protocol/encode.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { parseId } from '../../sdk/protocol/ids.js';
import type { Method, Params, Result } from '../../sdk/protocol/operations.js';
import { fieldsOf, matchesText } from '../../sdk/protocol/profile.js';
import type { Verb } from '../../sdk/protocol/types.js';
import { processingOf } from '../core/dispatch/processing.js';
import type { Eventually } from '../core/model/policy.js';
import { weightOf } from '../core/model/registration-bytes.js';
import type { Permission } from '../reflex/api.js';
import { adminOperations } from './admin.js';
import type { Connection } from './connection.js';
import { greet, leave, redeclare, renew } from './greeting.js';
import { sendByCall } from './sends.js';
import { checkListing } from './sizes.js';
import * as is from './shapes.js';

/** Apart, so that waiting for many results leaves room for other calls, and those for a renewal. */
export type Room = 'calls' | 'results' | 'upkeep';

/** The operations that need no more of a connection than a `Caller`, so that a cluster can run them anywhere. */
export type CallerMethod =
  | 'status'
  | 'result'
  | 'processing'
  | 'endSession'
  | 'clear'
  | 'services'
  | 'deadLetters'
  | 'redrive'
  | 'purge'
  | 'pause'
  | 'resume';

export interface Caller extends Pick<Connection, 'core' | 'context' | 'peer' | 'signal'> {
  lane: Pick<Connection['lane'], 'namespace' | 'user'>;
}

export interface Operation<M extends Method, From = Connection> {
  params: object;
  /**
   * What `authorize` is asked for before `run`. `own` concerns only what the peer already holds and is never
   * refused; `send` and `register` are asked for further in, where the message or declaration is known.
   */
  permission: Permission | 'own';
  /** What it counts against while unanswered, by default `calls`. With `none`, a window or what the peer holds bounds it. */
  room?: Room | 'none';
  /** It costs as much as the server holds, however small the call, and so takes turns. A listing's size is limited too. */
  cost?: 'scan' | 'listing';
  run(this: void, connection: From, params: Params<M>): Eventually<Result<M>>;
}

export const DEFAULT_LIMIT = 1000;
const limit = is.integer(1, 100_000);
const tag = is.integer(1);

function sending(verb: Verb) {
  const fields = { ...is.routeFields, ...is.extraFields, body: true, ttlMs: is.duration(1) };
  return {
    params: is.record(verb === 'request' ? { ...fields, timeoutMs: is.duration(1) } : fields, ['to', 'event']),
    permission: 'send' as const,
    room: 'none' as const,
    run: (connection: Connection, params: Params<Verb>) => sendByCall(connection, verb, params) as Promise<never>,
  };
}

function pausing(change: 'add' | 'lift'): Operation<'pause', Caller> & Operation<'resume', Caller> {
  return {
    params: is.record({ match: is.profile }, ['match']),
    permission: 'administer',
    cost: 'scan',
    async run({ core, peer }, { match }) {
      core.pauses[change](peer.namespace, fieldsOf(match));
      await core.committer.durable();
      return { paused: core.pauses.list(peer.namespace) };
    },
  };
}

/** Everything that a client may ask for, in any encoding and over any transport. */
export const operations: { [M in Method]: Operation<M, M extends CallerMethod ? Caller : Connection> } = {
  hello: {
    params: is.record({
      token: is.text(16_384),
      service: is.declaration,
      secret: { ...is.name, minLength: 16 },
      process: is.record({ id: is.name, ageMs: is.duration() }, ['id', 'ageMs']),
      roles: { type: 'array', items: { type: 'integer' }, maxItems: 4096 },
      exceptStores: { type: 'array', items: is.name, maxItems: 4096 },
      onlyWithMail: is.flag,
      fresh: is.flag,
    }),
    permission: 'register',
    run: greet,
  },
  renew: { params: is.record({ token: is.text(16_384) }, ['token']), permission: 'own', room: 'upkeep', run: renew },
  declare: { params: is.record(is.traits), permission: 'register', run: redeclare },
  moved: {
    params: is.record({}),
    permission: 'own',
    room: 'none',
    run({ core, lane }) {
      lane.graceUntil = now() + core.limits.arrivalGraceMs;
      return null;
    },
  },
  drain: {
    params: is.record({}),
    permission: 'own',
    room: 'none',
    run({ core, service }) {
      core.presence.drain(service);
      return null;
    },
  },
  leave: {
    params: is.record({ disconnect: is.disconnect, ifQuietMs: is.duration() }),
    permission: 'own',
    room: 'none',
    run: leave,
  },

  send: sending('send'),
  broadcast: sending('broadcast'),
  request: sending('request'),
  submit: sending('submit'),
  status: {
    params: is.record({ id: is.name }, ['id']),
    permission: 'result',
    run: ({ core, lane }, { id }) => core.pageIn.withMessage(id, () => core.results.status(id, lane)),
  },
  result: {
    params: is.record({ id: is.name, timeoutMs: is.duration() }, ['id']),
    permission: 'result',
    room: 'results',
    run: ({ core, lane, signal }, { id, timeoutMs = 0 }) =>
      core.pageIn.withMessage(id, () => core.results.read(id, lane, timeoutMs, signal)),
  },
  processing: {
    params: is.record({ to: is.profile, event: is.name }, ['to', 'event']),
    permission: 'send',
    cost: 'scan',
    async run({ context, core, peer }, { to, event }) {
      await context.access.require({ operation: 'processing', permission: 'send', to, event }, peer);
      core.addresses.sweep();
      return processingOf(core.addresses.get(peer.namespace, fieldsOf(to), event));
    },
  },
  endSession: {
    params: is.record({ sticky: is.name }, ['sticky']),
    permission: 'own',
    room: 'none',
    async run({ core, lane }, { sticky }) {
      const count = core.sessions.end(lane, sticky);
      if (count > 0) await core.committer.durable();
      return { count };
    },
  },
  clear: {
    params: is.record({ id: is.name }, ['id']),
    permission: 'clear',
    async run({ core, peer, lane: own }, { id }) {
      const { origin, seq } = parseId(id);
      const cleared = await core.pageIn.withMessage(id, () => {
        const lane = core.lanes.byOrigin.get(origin);
        // Another user's message is not told apart from one that is gone.
        return lane?.namespace === peer.namespace && lane.user === own.user && core.sequencer.clear(lane, seq);
      });
      if (cleared) await core.committer.durable();
      return { cleared };
    },
  },

  ack: {
    params: is.record({ tag, reply: true }, ['tag']),
    permission: 'own',
    room: 'none',
    run(connection, { tag, reply }) {
      const encoded = connection.checkSize(encode(reply, 'reply'));
      return settling(connection, tag, () => connection.core.leases.acknowledge(connection.service, tag, encoded));
    },
  },
  nack: {
    params: is.record({ tag, ...is.refusalFields }, ['tag']),
    permission: 'own',
    room: 'none',
    run: (connection, { tag, ...refusal }) =>
      settling(connection, tag, () => connection.core.leases.refuse(connection.service, tag, refusal)),
  },
  progress: {
    params: is.record({ tag, value: true }, ['tag']),
    permission: 'own',
    room: 'none',
    run({ core, service }, { tag, value }) {
      const encoded = value === undefined ? undefined : encode(value, 'progress');
      const { headerBytes } = core.limits;
      if (encoded !== undefined && encoded.length > headerBytes)
        throw new ReflexError('TOO_LARGE', `progress is over limits.headerBytes of ${headerBytes}`);
      core.leases.progress(service, tag, encoded);
      return null;
    },
  },
  flush: {
    params: is.record({}),
    permission: 'own',
    room: 'none',
    async run({ core, service }) {
      await settledOnDisk(core, service);
      if (core.committer.hasRefused) throw new ReflexError('STORE_FAILED', 'the store has no room for some replies');
      return null;
    },
  },
  prefetch: {
    params: is.record({ event: is.name, count: is.integer(0, 4096), recallFrom: tag }, ['event', 'count']),
    permission: 'own',
    room: 'none',
    run({ core, service }, { event, count, recallFrom }) {
      core.leases.prefetch(service, event, count, recallFrom);
      return null;
    },
  },
  get: {
    params: is.record({ match: is.messageProfile, timeoutMs: is.duration() }),
    permission: 'receive',
    async run({ core, service }, { match = {}, timeoutMs = 0 }) {
      const { event = '*' } = match;
      if (!service.consumers.some((consumer) => consumer.pull && matchesText(event, consumer.event))) {
        const which = event === '*' ? '' : `, and "${event}" is not one`;
        throw new ReflexError(
          'INVALID_ARGUMENT',
          `get() needs an event that is declared without a handler, as in { audit: {} }${which}`,
        );
      }
      return (await core.gets.get(service, match, timeoutMs)) ?? null;
    },
  },
  envelopes: {
    params: is.record({ match: is.messageProfile, limit }),
    permission: 'receive',
    cost: 'listing',
    run: ({ core, service }, { match = {}, limit = DEFAULT_LIMIT }) => core.gets.envelopes(service, match, limit),
  },

  services: {
    params: is.record({ match: is.profile }),
    permission: 'list',
    cost: 'listing',
    run: ({ core, peer }, { match = {} }) => core.registry.list(peer.namespace, fieldsOf(match)),
  },
  watch: {
    params: is.record({ watch: is.integer(0), match: is.profile }, ['watch']),
    permission: 'list',
    cost: 'scan',
    run(connection, { watch, match = {} }) {
      const { core, peer, link } = connection;
      connection.unwatch(watch);
      const watchers = (connection.watchers ??= new Map());
      const { watches } = core.limits;
      if (watchers.size >= watches)
        throw new ReflexError('CAPACITY_EXCEEDED', `a connection has at most ${watches} watches (limits.watches)`);
      checkListing(core.registry.list(peer.namespace, fieldsOf(match)), core.limits);
      const release = core.registry.bytes.reserve(weightOf(fieldsOf(match)), core.limits);
      const stop = core.registry.watch(peer.namespace, fieldsOf(match), (change) =>
        link.notify('services', { watch, change }),
      );
      watchers.set(watch, () => (release(), stop()));
      return null;
    },
  },
  unwatch: {
    params: is.record({ watch: is.integer(0) }, ['watch']),
    permission: 'own',
    room: 'upkeep',
    // Or it could overtake its `watch`.
    cost: 'scan',
    run(connection, { watch }) {
      connection.unwatch(watch);
      return null;
    },
  },

  deadLetters: {
    params: is.record({ match: is.deadLetterProfile, limit, bodies: is.flag }),
    permission: 'administer',
    cost: 'listing',
    run: ({ core, peer }, { match = {}, limit = DEFAULT_LIMIT, bodies = false }) =>
      core.deadLetterAdmin.list(peer.namespace, match, limit, bodies),
  },
  redrive: {
    params: is.record({ match: is.deadLetterProfile }, ['match']),
    permission: 'administer',
    cost: 'scan',
    async run({ core, peer }, { match }) {
      const count = await core.deadLetterAdmin.redrive(peer.namespace, match);
      await core.committer.durable();
      return { count };
    },
  },
  purge: {
    params: is.record({ match: is.deadLetterProfile }, ['match']),
    permission: 'administer',
    cost: 'scan',
    async run({ core, peer }, { match }) {
      const count = await core.deadLetterAdmin.purge(peer.namespace, match);
      await core.committer.durable();
      return { count };
    },
  },
  pause: pausing('add'),
  resume: pausing('lift'),
  ...adminOperations,
};

export function noLongerHeld(tag: number): ReflexError {
  const message = `the message with tag ${tag} is no longer held: it was settled, or its time ran out`;
  return new ReflexError('TIMEOUT', message, { retryable: false });
}

/** Answers once the settlement is on disk, if its message is. */
function settling({ core, service }: Connection, tag: number, settle: () => void): Eventually<null> {
  const copy = service.leases.get(tag);
  if (copy === undefined) throw noLongerHeld(tag);
  const { stored } = copy.message.route;
  settle();
  return stored ? settledOnDisk(core, service).then(() => null) : null;
}

function settledOnDisk({ leases, committer }: Connection['core'], service: Connection['service']): Promise<unknown> {
  return leases.replyChecks.get(service)?.then(() => committer.durable()) ?? committer.durable();
}
