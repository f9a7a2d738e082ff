import { ReflexError } from '../../sdk/protocol/errors.js';
import type { Method, Params, Result, SendParams } from '../../sdk/protocol/operations.js';
import { matchesText } from '../../sdk/protocol/profile.js';
import type { Verb } from '../../sdk/protocol/types.js';
import type { Eventually } from '../core/model/policy.js';
import { adminOperations } from './admin.js';
import type { CallName, CallParams, ConnectionMethod } from './broker.js';
import type { Connection } from './connection.js';
import { greet, redeclare, renew } from './greeting.js';
import { inParts } from './in-parts.js';
import { jobOperations } from './jobs.js';
import type { Permission } from './peer.js';
import { roomOperations } from './rooms.js';
import { sendByCall } from './sends.js';
import * as is from './shapes.js';

/** Counted apart, so that waiting for many results leaves room for other calls, and those for a renewal. */
export type CallClass = 'calls' | 'results' | 'upkeep';

export interface Operation<M extends Method> {
  params: object;
  /**
   * What `authorize` is asked for before `run`. `own` concerns only what the peer already holds and is never
   * refused; `send`, `register` and `join` are asked for further in, where the message, declaration or room is known.
   */
  permission: Exclude<Permission, 'publish'> | 'own';
  /** What it counts as while unanswered, by default `calls`. With `none`, a window or what the peer holds bounds it. */
  countsAs?: CallClass | 'none';
  /** It costs as much as the server holds, however small the call, so it is queued. A listing's size is limited too. */
  cost?: 'scan' | 'listing';
  run(this: void, connection: Connection, params: Params<M>): Eventually<Result<M>>;
}

const limit = is.integer(1, 100_000);
const tag = is.integer(1);

function brokerOperation<M extends ConnectionMethod>(method: M) {
  return (connection: Connection, params: Params<M>) => connection.broker.operations[method](connection, params);
}

function brokerCall<Name extends CallName>(name: Name) {
  return (connection: Connection, params: CallParams<Name>) => connection.broker.calls[name](connection, params);
}

/** An operation on what the peer holds already. */
function own<M extends ConnectionMethod>(method: M, params: object): Operation<M> {
  return { params, permission: 'own', countsAs: 'none', run: brokerOperation(method) };
}

function administering<Name extends 'redrive' | 'purge' | 'pause' | 'resume'>(name: Name, match: object) {
  const run = (connection: Connection, params: CallParams<Name>) => inParts(brokerCall(name)(connection, params));
  return { params: is.record({ match }, ['match']), permission: 'administer', cost: 'scan', run } as const;
}

function sending(verb: Verb) {
  const fields = { ...is.routeFields, ...is.extraFields, body: true, ttlMs: is.duration(1) };
  return {
    params: is.record(verb === 'request' ? { ...fields, timeoutMs: is.duration(1) } : fields, ['to', 'event']),
    permission: 'send' as const,
    countsAs: 'none' as const,
    run: (connection: Connection, params: SendParams) => sendByCall(connection, verb, params) as Promise<never>,
  };
}

/** Everything that a client may ask for, in any encoding and over any transport. */
export const operations: { [M in Method]: Operation<M> } = {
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
  renew: {
    params: is.record({ token: is.text(16_384) }, ['token']),
    permission: 'own',
    countsAs: 'upkeep',
    run: renew,
  },
  declare: { params: is.record(is.traits), permission: 'register', run: redeclare },
  moved: own('moved', is.record({})),
  drain: own('drain', is.record({})),
  leave: own('leave', is.record({ disconnect: is.disconnect, ifQuietMs: is.duration() })),

  send: sending('send'),
  broadcast: sending('broadcast'),
  request: sending('request'),
  submit: sending('submit'),
  publish: {
    ...sending('publish'),
    params: is.record(
      { ...is.publicationFields, room: is.room, body: true, headers: is.extraFields.headers, idempotencyKey: is.name },
      ['room', 'event'],
    ),
    run: (connection, { room, ...params }) =>
      sendByCall(connection, 'publish', { to: room, ...params }) as Promise<never>,
  },
  ...jobOperations,
  processing: {
    params: is.record({ to: is.profile, event: is.name }, ['to', 'event']),
    permission: 'send',
    cost: 'scan',
    async run(connection, { to, event }) {
      const { context, broker, peer } = connection;
      await context.access.require({ operation: 'processing', permission: 'send', to, event }, peer);
      return broker.calls.processing(connection, { to, event });
    },
  },
  endSession: {
    params: is.record({ sticky: is.name }, ['sticky']),
    permission: 'own',
    countsAs: 'none',
    run: brokerCall('endSession'),
  },

  ack: own('ack', is.record({ tag, reply: true }, ['tag'])),
  nack: own('nack', is.record({ tag, ...is.refusalFields }, ['tag'])),
  progress: own('progress', is.record({ tag, value: true }, ['tag'])),
  flush: own('flush', is.record({})),
  prefetch: own(
    'prefetch',
    is.record({ event: is.name, count: is.integer(0, 4096), recallFrom: tag }, ['event', 'count']),
  ),
  get: {
    params: is.record({ match: is.messageProfile, timeoutMs: is.duration() }),
    permission: 'receive',
    run(connection, params) {
      const event = params.match?.event ?? '*';
      if (connection.service.consumers.some((consumer) => consumer.pull && matchesText(event, consumer.event)))
        return connection.broker.operations.get(connection, params);
      const which = event === '*' ? '' : `, and "${event}" is not one`;
      throw new ReflexError(
        'INVALID_ARGUMENT',
        `get() needs an event that is declared without a handler, as in { audit: {} }${which}`,
      );
    },
  },
  envelopes: {
    params: is.record({ match: is.messageProfile, limit }),
    permission: 'receive',
    cost: 'listing',
    run: brokerOperation('envelopes'),
  },

  services: {
    params: is.record({ match: is.profile }),
    permission: 'list',
    cost: 'listing',
    run: brokerCall('services'),
  },
  watch: {
    params: is.record({ watch: is.integer(0), match: is.profile }, ['watch']),
    permission: 'list',
    cost: 'scan',
    run: brokerOperation('watch'),
  },
  unwatch: {
    params: is.record({ watch: is.integer(0) }, ['watch']),
    permission: 'own',
    countsAs: 'upkeep',
    // Or it could overtake its `watch`.
    cost: 'scan',
    run(connection, { watch }) {
      connection.unwatch(watch);
      return null;
    },
  },

  deadLetters: {
    params: is.record({ match: is.deadLetterMatch, limit, bodies: is.flag }),
    permission: 'administer',
    cost: 'listing',
    run: brokerCall('deadLetters'),
  },
  redrive: administering('redrive', is.deadLetterMatch),
  purge: administering('purge', is.deadLetterMatch),
  pause: administering('pause', is.profile),
  resume: administering('resume', is.profile),
  ...roomOperations,
  ...adminOperations,
};
