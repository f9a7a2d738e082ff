import type { AdminOperations, ClusterServer } from '../../sdk/protocol/admin.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import type { PoolInfo } from '../../sdk/protocol/pools.js';
import type { Observatory } from '../observe/observatory.js';
import type { Connection } from './connection.js';
import * as is from './shapes.js';
import type { Operation } from './table.js';

/** The parts of the server that stand above its connections, as operators reach them. */
export interface Parts {
  node: {
    readonly problem: string | undefined;
    servers(): ClusterServer[];
    drainServer(name: string | undefined): Promise<void>;
  };
  observatory: Observatory;
  pools: { list(): Promise<PoolInfo[]>; restart(id: string): Promise<{ replaced: number }> };
}

/** The server belongs to no namespace, so an administrator of one does not get to see or change it. */
function partsOf({ context, peer }: Connection): Parts {
  if (peer.namespace === '') return context.parts;
  throw new ReflexError('FORBIDDEN', 'this concerns the whole server, and is closed to users in a namespace');
}

const limit = is.integer(1, 10_000);

export const adminOperations: { [M in keyof AdminOperations]: Operation<M> } = {
  server: {
    params: is.record({}),
    permission: 'administer',
    run: (connection) => partsOf(connection).observatory.server(),
  },
  reflexes: {
    params: is.record({}),
    permission: 'administer',
    run: (connection) => partsOf(connection).observatory.reflexes(),
  },
  queues: {
    params: is.record({ to: is.profile, event: is.name, limit }),
    permission: 'administer',
    cost: 'listing',
    run: ({ context, peer }, params) => context.parts.observatory.queues(peer.namespace, params),
  },
  roster: {
    params: is.record({ search: is.text(256), limit, schemas: is.flag }),
    permission: 'administer',
    cost: 'listing',
    run: ({ context, peer }, params) => context.parts.observatory.roster(peer.namespace, params),
  },
  locate: {
    params: is.record({ id: is.name }, ['id']),
    permission: 'administer',
    cost: 'scan',
    run: ({ context, peer }, { id }) => context.parts.observatory.locate(peer.namespace, id),
  },
  trace: {
    params: is.record({
      match: is.deadLetterProfile,
      bodies: is.flag,
      cursor: is.name,
      timeoutMs: { ...is.duration(), maximum: 30_000 },
      stop: is.flag,
    }),
    permission: 'administer',
    run: ({ context, peer, signal }, params) => context.parts.observatory.trace(peer.namespace, params, signal),
  },
  pools: { params: is.record({}), permission: 'administer', run: (connection) => partsOf(connection).pools.list() },
  servers: { params: is.record({}), permission: 'administer', run: (connection) => partsOf(connection).node.servers() },
  drainServer: {
    params: is.record({ name: is.name }),
    permission: 'administer',
    run: (connection, { name }) =>
      partsOf(connection)
        .node.drainServer(name)
        .then(() => null),
  },
  restartPool: {
    params: is.record({ id: is.name }, ['id']),
    permission: 'administer',
    run: (connection, { id }) => partsOf(connection).pools.restart(id),
  },
};
