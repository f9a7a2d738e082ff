import { type AdminOperations, type ClusterServer, DEFAULT_PAGE } from '../../sdk/protocol/admin.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import type { PoolInfo } from '../../sdk/protocol/pools.js';
import type { Params, Result } from '../../sdk/protocol/operations.js';
import { History } from '../rooms/history.js';
import type { Connection } from './connection.js';
import { historyFields } from './rooms.js';
import * as is from './shapes.js';
import type { Operation } from './table.js';

/** The parts of the server that stand above its connections, as operators reach them. */
export interface Administration {
  node: {
    readonly problem: string | undefined;
    servers(): ClusterServer[];
    drainServer(name: string | undefined): Promise<void>;
  };
  monitor: {
    server(): Promise<Result<'server'>>;
    reflexes(): Result<'reflexes'>;
    roomSettings(): Result<'roomSettings'>;
    queues(namespace: string, params: Params<'queues'>): Promise<Result<'queues'>>;
    roster(namespace: string, params: Params<'roster'>): Promise<Result<'roster'>>;
    locate(namespace: string, id: string): Promise<Result<'locate'>>;
    trace(namespace: string, params: Params<'trace'>, signal: AbortSignal): Promise<Result<'trace'>>;
  };
  pools: { list(): Promise<PoolInfo[]>; restart(id: string): Promise<{ replaced: number }> };
}

/** The server belongs to no namespace, so an administrator of one does not get to see or change it. */
function wholeServer({ context, peer }: Connection): Administration {
  if (peer.namespace === '') return context.admin;
  throw new ReflexError('FORBIDDEN', 'this concerns the whole server, and is closed to users in a namespace');
}

const limit = is.integer(1, 10_000);
const page = { search: is.search, offset: is.integer(0, 1_000_000), limit };

export const adminOperations: { [M in keyof AdminOperations]: Operation<M> } = {
  whoami: {
    params: is.record({}),
    permission: 'administer',
    run: ({ peer: { user, namespace } }) => ({ user, namespace: namespace || undefined }),
  },
  server: {
    params: is.record({}),
    permission: 'administer',
    run: (connection) => wholeServer(connection).monitor.server(),
  },
  reflexes: {
    params: is.record({}),
    permission: 'administer',
    run: (connection) => wholeServer(connection).monitor.reflexes(),
  },
  queues: {
    params: is.record({ to: is.profile, event: is.name, ...page }),
    permission: 'administer',
    cost: 'listing',
    run: ({ context, peer }, params) => context.admin.monitor.queues(peer.namespace, params),
  },
  roster: {
    params: is.record({ ...page, schemas: is.flag }),
    permission: 'administer',
    cost: 'listing',
    run: ({ context, peer }, params) => context.admin.monitor.roster(peer.namespace, params),
  },
  deadLetterPage: {
    params: is.record({ match: is.deadLetterMatch, cursor: is.text(1024), limit }),
    permission: 'administer',
    cost: 'listing',
    run: (connection, params) => connection.broker.calls.deadLetterPage(connection, params),
  },
  rooms: {
    params: is.record(page),
    permission: 'administer',
    cost: 'listing',
    async run(connection, { search, offset = 0, limit = DEFAULT_PAGE }) {
      const { rooms, total } = await connection.broker.calls.rooms(connection, { search, limit: offset + limit });
      return { rooms: rooms.slice(offset), total };
    },
  },
  room: {
    params: is.record(historyFields, ['room']),
    permission: 'administer',
    cost: 'listing',
    async run(connection, params) {
      const { context, broker, peer } = connection;
      const messages = await new History(context.feeds, peer.namespace, params.room, broker.limits.listBytes).read(
        params,
      );
      return { members: await broker.calls.members(connection, { room: params.room }), messages };
    },
  },
  roomSettings: {
    params: is.record({}),
    permission: 'administer',
    run: (connection) => wholeServer(connection).monitor.roomSettings(),
  },
  locate: {
    params: is.record({ id: is.name }, ['id']),
    permission: 'administer',
    cost: 'scan',
    run: ({ context, peer }, { id }) => context.admin.monitor.locate(peer.namespace, id),
  },
  trace: {
    params: is.record({
      match: is.traceProfile,
      bodies: is.flag,
      cursor: is.name,
      timeoutMs: { ...is.duration(), maximum: 30_000 },
      stop: is.flag,
    }),
    permission: 'administer',
    run: ({ context, peer, signal }, params) => context.admin.monitor.trace(peer.namespace, params, signal),
  },
  pools: { params: is.record({}), permission: 'administer', run: (connection) => wholeServer(connection).pools.list() },
  servers: {
    params: is.record({}),
    permission: 'administer',
    run: (connection) => wholeServer(connection).node.servers(),
  },
  drainServer: {
    params: is.record({ name: is.name }),
    permission: 'administer',
    run: (connection, { name }) =>
      wholeServer(connection)
        .node.drainServer(name)
        .then(() => null),
  },
  restartPool: {
    params: is.record({ id: is.name }, ['id']),
    permission: 'administer',
    run: (connection, { id }) => wholeServer(connection).pools.restart(id),
  },
};
