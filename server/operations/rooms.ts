import type { RoomOperations } from '../../sdk/protocol/operations.js';
import { History } from '../rooms/history.js';
import { Joins } from '../rooms/joins.js';
import type { Connection } from './connection.js';
import * as is from './shapes.js';
import { checkNames } from './sizes.js';
import type { Operation } from './table.js';

const join = is.integer(0);
const { room, position } = is;

/** For a room that the client has named. */
function joinsOf(connection: Connection, name: string): Joins {
  const { context, broker } = connection;
  checkNames([name], broker.limits);
  return (connection.joins ??= new Joins(context.feeds, connection, (bytes) =>
    broker.registry.bytes.reserve(bytes, broker.limits),
  ));
}

export const historyFields = { room, before: position, after: position, limit: is.integer(1, 1000) };

export const roomOperations: { [M in keyof RoomOperations]: Operation<M> } = {
  join: {
    params: is.record(
      { join, room, after: position, last: is.integer(0), info: true, members: is.flag, window: is.integer(1) },
      ['join', 'room'],
    ),
    permission: 'join',
    // A connection's joins are bounded, and all of them come at once after a reconnect.
    countsAs: 'none',
    run: async (connection, params) => ({ position: await joinsOf(connection, params.room).join(params) }),
  },
  leaveRoom: {
    params: is.record({ join }, ['join']),
    permission: 'own',
    countsAs: 'none',
    run({ joins }, params) {
      joins?.leave(params.join);
      return null;
    },
  },
  credit: {
    params: is.record({ join, bytes: is.integer(1) }, ['join', 'bytes']),
    permission: 'own',
    countsAs: 'none',
    run({ joins }, params) {
      joins?.addCredit(params.join, params.bytes);
      return null;
    },
  },
  history: {
    params: is.record(historyFields, ['room']),
    permission: 'join',
    cost: 'listing',
    run(connection, params) {
      const { context, broker, peer, service } = connection;
      const history = new History(context.feeds, peer.namespace, params.room, broker.limits.listBytes, service);
      return joinsOf(connection, params.room).guard('history', params.room, () => history.read(params));
    },
  },
  clearPublication: {
    params: is.record({ room, position }, ['room', 'position']),
    permission: 'administer',
    run: (connection, params) => connection.broker.calls.clearPublication(connection, params),
  },
  members: {
    params: is.record({ room }, ['room']),
    permission: 'join',
    cost: 'listing',
    run: (connection, params) =>
      joinsOf(connection, params.room).guard('members', params.room, () =>
        connection.broker.calls.members(connection, params),
      ),
  },
};
