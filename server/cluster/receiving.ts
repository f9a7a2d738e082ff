import { now } from '../../sdk/base/time.js';
import { encode } from '../../sdk/protocol/encode.js';
import type { Failure } from '../../sdk/protocol/errors.js';
import type { Method, Params } from '../../sdk/protocol/operations.js';
import type { MessageProfile } from '../../sdk/protocol/types.js';
import type { Connection } from '../operations/connection.js';
import { DEFAULT_LIMIT, noLongerHeld, type Operation, operations } from '../operations/table.js';
import type { Cluster } from './cluster.js';
import { relayFor } from './edge.js';
import { MOVED } from './link.js';
import type { Relayed } from './upstream-mail.js';
import type { Upstream } from './upstream.js';

/** What an edge runs in place of some rows of the one table. */
export type Runs = { [M in Method]?: Operation<M>['run'] };

/** How long `get` waits at one partition before it looks at the others again. */
const GET_SLICE_MS = 100;

/** The operations by which a client takes and settles its own mail. They go through its tunnels. */
export function receivingAtEdge(cluster: Cluster): Runs {
  return {
    async drain(connection) {
      await relayFor(connection).stopMail();
      return null;
    },

    ack(connection, params) {
      connection.checkSize(encode(params.reply, 'reply'));
      return settle(connection, 'ack', params);
    },

    nack: (connection, params) => settle(connection, 'nack', params),

    progress(connection, { tag, value }) {
      const relayed = relayFor(connection).hands.held.get(tag);
      const session = relayed?.from?.upstream.session;
      if (session === undefined) return null;
      const call = session.call('progress', { tag: relayed!.upstreamTag, value });
      relayed!.from!.lastProgress = call;
      return call.catch((error: unknown) => {
        if (session.ended === undefined) throw error;
        return null;
      });
    },

    async flush(connection) {
      const flush = async (upstream: Upstream) => {
        const { replied } = upstream.mail;
        await upstream.call('flush', {});
        upstream.mail.flushed = Math.max(upstream.mail.flushed, replied);
      };
      await Promise.all(
        relayFor(connection)
          .homes.filter(({ mail }) => mail.replied > mail.flushed)
          .map(flush),
      );
      return null;
    },

    prefetch(connection, { event, count, recallFrom }) {
      const { hands, homes } = relayFor(connection);
      const isIt = ({ tag, route }: Relayed) => tag >= recallFrom! && route.heading.event === event;
      const recalled = recallFrom === undefined ? undefined : hands.held.all().filter(isIt);
      if (connection.service.consumers.some((consumer) => consumer.event === event)) hands.prefetch.set(event, count);
      for (const { mail } of homes)
        mail.prefetch(
          event,
          count,
          recalled?.filter(({ from }) => from === mail),
        );
      for (const { tag } of recalled ?? []) hands.take(tag);
      if (recalled !== undefined) connection.link.notify('recalled', { event });
      return null;
    },

    async get(connection, { match, timeoutMs = 0 }) {
      const relay = relayFor(connection);
      const { name, id } = connection.service.identity;
      const likeliest = cluster.placement.of({ name, id }, match?.event ?? '');
      for (const deadline = now() + timeoutMs; ;) {
        const homes = relay.homes.sort((a, b) => +(a.partition === likeliest) - +(b.partition === likeliest));
        if (homes.length === 0) return operations.get.run(connection, { match });
        const isLast = now() >= deadline;
        // A listing leaves out what a reflex rejects, and only a `get` ends that mail. So the last round asks them all.
        for (const upstream of new Set([...(await oldestFirst(homes, match)), ...(isLast ? homes : [])])) {
          const waitMs = upstream === homes.at(-1) ? Math.max(0, Math.min(deadline - now(), GET_SLICE_MS)) : 0;
          const handed = await upstream.call('get', { match, timeoutMs: waitMs });
          if (handed !== null && upstream.session !== undefined)
            return { ...handed, tag: relay.hands.add(upstream.mail.pulled(handed)).tag };
        }
        if (isLast || connection.service.draining) return null;
      }
    },

    async envelopes(connection, params) {
      const lists = await Promise.all(relayFor(connection).homes.map((upstream) => upstream.call('envelopes', params)));
      return lists
        .flat()
        .sort((a, b) => a.acceptedAt - b.acceptedAt)
        .slice(0, params.limit ?? DEFAULT_LIMIT);
    },
  };
}

/** Puts the partition with the oldest match first, and leaves out those with none but for the last, to wait at. */
async function oldestFirst(homes: Upstream[], match: MessageProfile | undefined): Promise<Upstream[]> {
  const heads = await Promise.all(
    homes.map(async (upstream) => ({ upstream, head: (await upstream.call('envelopes', { match, limit: 1 }))[0] })),
  );
  const waiting = heads
    .filter(({ head }) => head !== undefined)
    .sort((a, b) => b.head!.priority - a.head!.priority || a.head!.acceptedAt - b.head!.acceptedAt);
  return [...new Set([...waiting.map(({ upstream }) => upstream), homes.at(-1)!])];
}

function settle<M extends 'ack' | 'nack'>(connection: Connection, method: M, params: Params<M>): Promise<null> {
  const relayed = relayFor(connection).hands.take(params.tag);
  if (relayed === undefined) throw noLongerHeld(params.tag);
  return relayed
    .from!.upstream.session!.call(method, { ...params, tag: relayed.upstreamTag })
    .catch((error: unknown) => {
      throw (error as Failure).code === MOVED ? noLongerHeld(params.tag) : error;
    });
}
