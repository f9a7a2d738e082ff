// The operations on a user's own mail, which for an administrator reach all of the namespace.
import { ReflexError } from '../../sdk/protocol/errors.js';
import { parseId } from '../../sdk/protocol/ids.js';
import type { Method } from '../../sdk/protocol/operations.js';
import type { Eventually } from '../core/model/policy.js';
import type { Connection } from './connection.js';
import { inParts } from './in-parts.js';
import * as is from './shapes.js';
import type { Operation } from './table.js';

type JobMethod = 'status' | 'result' | 'jobs' | 'clear' | 'cancel' | 'clearMatching' | 'stepTicket';

const byId = is.record({ id: is.name }, ['id']);

async function administers({ context, peer }: Connection, operation: Method, params: object): Promise<boolean> {
  try {
    await context.access.require({ operation, permission: 'administer', params }, peer);
    return true;
  } catch (error) {
    // A reflex that cannot answer has not said no.
    if ((error as ReflexError).retryable !== false) throw error;
    return false;
  }
}

/** Asked only after a miss, so that a call about one's own mail costs the reflexes no second question. */
function mayLookFurther(connection: Connection, operation: Method, params: { id: string }): Eventually<boolean> {
  return parseId(params.id).origin !== connection.lane.origin && administers(connection, operation, params);
}

/** For a call that names no id. Callers with no user are strangers to each other, and only ids keep their mail apart. */
async function reachesAll(connection: Connection, operation: Method, params: object): Promise<boolean> {
  if (await administers(connection, operation, params)) return true;
  if (connection.peer.user !== undefined) return false;
  throw new ReflexError('FORBIDDEN', `${operation} takes a user, or the "administer" grant`);
}

function reading<M extends 'status' | 'result'>(method: M): Operation<M>['run'] {
  return async (connection, params) => {
    const { calls, operations } = connection.broker;
    try {
      return await (method === 'status' ? operations.status(connection, params) : calls.result(connection, params));
    } catch (error) {
      const isMiss = (error as ReflexError).code === 'NOT_FOUND';
      if (!isMiss || !(await mayLookFurther(connection, method, params))) throw error;
      return calls[method as 'status' | 'result'](connection, { ...params, all: true });
    }
  };
}

function withdrawing<M extends 'clear' | 'cancel'>(method: M): Operation<M> {
  const name: 'clear' | 'cancel' = method;
  return {
    params: byId,
    permission: 'clear',
    async run(connection, params) {
      const { calls, operations } = connection.broker;
      const own = await inParts(operations[name](connection, params));
      if (own.cleared || !(await mayLookFurther(connection, name, params))) return own;
      return inParts(calls[name](connection, { ...params, all: true }));
    },
  };
}

export const jobOperations: { [M in JobMethod]: Operation<M> } = {
  status: { params: byId, permission: 'result', run: reading('status') },
  result: {
    params: is.record({ id: is.name, timeoutMs: is.duration(), seen: is.integer(0), stepKey: is.name }, ['id']),
    permission: 'result',
    countsAs: 'results',
    run: reading('result'),
  },
  jobs: {
    params: is.record({
      id: is.name,
      parent: is.name,
      to: is.profile,
      event: is.name,
      state: { enum: ['waiting', 'running', 'done', 'failed'] },
      acceptedAfter: is.duration(),
      acceptedBefore: is.duration(),
      limit: is.integer(1, 1000),
      cursor: is.name,
    }),
    permission: 'result',
    cost: 'listing',
    run: async (connection, params) =>
      connection.broker.calls.jobs(connection, { ...params, all: await reachesAll(connection, 'jobs', params) }),
  },
  clear: withdrawing('clear'),
  cancel: withdrawing('cancel'),
  clearMatching: {
    params: is.record({ match: is.clearFilter }, ['match']),
    permission: 'clear',
    cost: 'scan',
    async run(connection, params) {
      const all = await reachesAll(connection, 'clearMatching', params);
      return inParts(connection.broker.calls.clearMatching(connection, { ...params, all }));
    },
  },
  stepTicket: {
    params: is.record({ tag: is.integer(1) }, ['tag']),
    permission: 'own',
    countsAs: 'results',
    run: (connection, params) => connection.broker.operations.stepTicket(connection, params),
  },
};
