// The operations as an edge runs them. Their shapes and permissions are those of the one table.
import { now } from '../../sdk/base/time.js';
import { failure } from '../../sdk/protocol/errors.js';
import { parseId } from '../../sdk/protocol/ids.js';
import { clearedByAny, type Method } from '../../sdk/protocol/operations.js';
import { fieldsOf } from '../../sdk/protocol/profile.js';
import type { Connection } from '../operations/connection.js';
import { leave, redeclare } from '../operations/greeting.js';
import { DEFAULT_LIMIT, operations } from '../operations/table.js';
import type { Cluster } from './cluster.js';
import { listServices } from './directory.js';
import { relayFor } from './edge.js';
import { greetAtEdge } from './greeting.js';
import { callAboutJob } from './job-calls.js';
import { MOVED } from './link.js';
import type { CallParams, PartitionMethod } from './partition-calls.js';
import { COMMON } from './placement.js';
import { receivingAtEdge, type Runs } from './receiving.js';

/** A wait is asked for this long at a time, so that none outlasts its client by much. */
const RESULT_SLICE_MS = 30_000;

const sum = async (counts: Promise<{ count: number }>[]) => ({
  count: (await Promise.all(counts)).reduce((total, { count }) => total + count, 0),
});

export function edgeOperations(cluster: Cluster): typeof operations {
  const everywhere = <M extends PartitionMethod>(connection: Connection, method: M, params: CallParams<M>) =>
    cluster.callAll(relayFor(connection).peer, method, params);

  const runs: Runs = {
    ...receivingAtEdge(cluster),

    hello: (connection, hello) => greetAtEdge(cluster, connection, hello),

    async declare(connection, traits) {
      await redeclare(connection, traits);
      await relayFor(connection).redeclare();
      return null;
    },

    moved(connection, params) {
      for (const { session } of relayFor(connection).upstreams.values()) session?.tell('moved', {});
      return operations.moved.run(connection, params);
    },

    async leave(connection, params) {
      const relay = relayFor(connection);
      const upstreams = params.ifQuietMs === undefined ? [...relay.upstreams.values()] : relay.homes;
      const answers = await Promise.all(upstreams.map((upstream) => upstream.call('leave', params)));
      if (answers.every(({ left }) => left)) return leave(connection, { disconnect: params.disconnect });
      // It stays after all, and registers anew where it has left.
      for (const [index, { left }] of answers.entries())
        if (left) upstreams[index]!.session?.close(failure(MOVED, 'it has mail in another partition'));
      return { left: false };
    },

    async status(connection, params) {
      // It does not go through the tunnels, and would overtake the progress that this client has just reported.
      await Promise.allSettled(relayFor(connection).homes.flatMap(({ mail }) => mail.lastProgress ?? []));
      return callAboutJob(cluster, relayFor(connection).peer, 'status', params);
    },

    async result(connection, { id, timeoutMs = 0 }) {
      for (const deadline = now() + timeoutMs; ;) {
        const params = { id, timeoutMs: Math.max(0, Math.min(deadline - now(), RESULT_SLICE_MS)) };
        const result = await callAboutJob(cluster, relayFor(connection).peer, 'result', params);
        if (result.expiresAt !== undefined || now() >= deadline || connection.signal.aborted) return result;
      }
    },

    async processing(connection, { to, event }) {
      await connection.context.access.require(
        { operation: 'processing', permission: 'send', to, event },
        connection.peer,
      );
      return cluster.call(cluster.placement.of(fieldsOf(to), event), relayFor(connection).peer, 'processing', {
        to,
        event,
      });
    },

    async endSession(connection, params) {
      return sum(everywhere(connection, 'endSession', params));
    },

    async clear(connection, params) {
      const { origin, seq } = parseId(params.id);
      const { lane, core } = connection;
      const upstreams = [...relayFor(connection).upstreams.values()];
      const own = origin === lane.origin;
      if (own && (core.sequencer.clear(lane, seq) || upstreams.some(({ sends }) => sends.retract(seq))))
        return { cleared: true };
      // Its own goes by the way that the message went, so as not to overtake it.
      const answers = own
        ? upstreams.map((upstream) => upstream.call('clear', params))
        : everywhere(connection, 'clear', params);
      return { cleared: await clearedByAny(answers) };
    },

    services: ({ peer }, { match = {} }) => listServices(cluster, peer.namespace, fieldsOf(match)),

    async watch(connection, params) {
      const relay = relayFor(connection);
      await relay.upstream(COMMON).call('watch', params);
      relay.watches.set(params.watch, params);
      (connection.watchers ??= new Map()).set(params.watch, () => {
        relay.watches.delete(params.watch);
        relay.upstream(COMMON).session?.tell('unwatch', { watch: params.watch });
      });
      return null;
    },

    async deadLetters(connection, params) {
      const lists = await Promise.all(everywhere(connection, 'deadLetters', params));
      return lists
        .flat()
        .sort((a, b) => a.diedAt - b.diedAt)
        .slice(0, params.limit ?? DEFAULT_LIMIT);
    },

    redrive: (connection, params) => sum(everywhere(connection, 'redrive', params)),
    purge: (connection, params) => sum(everywhere(connection, 'purge', params)),
    pause: async (connection, params) => (await Promise.all(everywhere(connection, 'pause', params)))[COMMON]!,
    resume: async (connection, params) => (await Promise.all(everywhere(connection, 'resume', params)))[COMMON]!,
  };
  const rows = Object.entries(operations).map(([method, row]) => [
    method,
    { ...row, run: runs[method as Method] ?? row.run },
  ]);
  return Object.fromEntries(rows) as typeof operations;
}
