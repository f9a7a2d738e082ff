import { now } from '../../sdk/base/time.js';
import { encode } from '../../sdk/protocol/encode.js';
import { failure, type Failure } from '../../sdk/protocol/errors.js';
import { parseId } from '../../sdk/protocol/ids.js';
import { clearedByAny, type Params } from '../../sdk/protocol/operations.js';
import { type ConnectionOperations, DEFAULT_LIMIT } from '../operations/broker.js';
import { noLongerHeld } from '../operations/local-operations.js';
import type { Edge } from './edge.js';
import { MOVED } from './link.js';
import { COMMON } from './placement.js';
import type { Relay } from './relay.js';
import type { RelayedDelivery } from './upstream-mail.js';
import type { Upstream } from './upstream.js';

/** How an edge runs the operations on what a connection holds: through that connection's tunnels. */
export function edgeOperations(edge: Edge): ConnectionOperations {
  const withdrawing =
    (how: 'clear' | 'cancel'): ConnectionOperations['clear'] =>
    async (connection, params) => {
      const { origin, seq } = parseId(params.id);
      const { lane, screener, upstreams } = edge.relayOf(connection);
      if (origin !== lane.origin) return edge.calls[how](connection, params);
      const used = [...upstreams.values()];
      if (screener.clear(seq) || used.some(({ sends }) => sends.retract(seq))) return { cleared: true };
      // By the way that the message went, so as not to overtake it.
      return { cleared: await clearedByAny(used.map((upstream) => upstream.call(how, params))) };
    };

  return {
    moved(connection) {
      for (const { session } of edge.relayOf(connection).upstreams.values()) session?.tell('moved', {});
      connection.lane.graceUntil = now() + edge.limits.arrivalGraceMs;
      return null;
    },

    async leave(connection, params) {
      const relay = edge.relayOf(connection);
      const upstreams = params.ifQuietMs === undefined ? [...relay.upstreams.values()] : relay.homes;
      const answers = await Promise.all(upstreams.map((upstream) => upstream.call('leave', params)));
      if (answers.every(({ left }) => left)) {
        connection.depart(() => edge.disconnect(connection.service));
        return { left: true };
      }
      // It stays after all, and registers anew where it has left.
      for (const [index, { left }] of answers.entries())
        if (left) upstreams[index]!.session?.close(failure(MOVED, 'it has mail in another partition'));
      return { left: false };
    },

    async status(connection, params) {
      // It does not go through the tunnels, and would overtake the progress that this client has just reported.
      await Promise.allSettled(edge.relayOf(connection).homes.flatMap(({ mail }) => mail.lastProgress ?? []));
      return edge.calls.status(connection, params);
    },

    clear: withdrawing('clear'),
    cancel: withdrawing('cancel'),

    async stepTicket(connection, { tag }) {
      const relayed = edge.relayOf(connection).inFlight.held.get(tag);
      const session = relayed?.from?.upstream.session;
      if (session === undefined) return null;
      relayed!.hasSteps = true;
      return session.call('stepTicket', { tag: relayed!.upstreamTag }).catch((error: unknown) => {
        if (session.ended === undefined) throw error;
        return null;
      });
    },

    async watch(connection, params) {
      const relay = edge.relayOf(connection);
      await relay.upstream(COMMON).call('watch', params);
      relay.watches.set(params.watch, params);
      (connection.watchers ??= new Map()).set(params.watch, () => {
        relay.watches.delete(params.watch);
        relay.upstream(COMMON).session?.tell('unwatch', { watch: params.watch });
      });
      return null;
    },

    async drain(connection) {
      await edge.relayOf(connection).stopMail();
      return null;
    },

    ack(connection, params) {
      connection.checkSize(encode(params.reply, 'reply'));
      return settle(edge.relayOf(connection), 'ack', params);
    },

    nack: (connection, params) => settle(edge.relayOf(connection), 'nack', params),

    progress(connection, { tag, value }) {
      const relayed = edge.relayOf(connection).inFlight.held.get(tag);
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
        edge
          .relayOf(connection)
          .homes.filter(({ mail }) => mail.replied > mail.flushed)
          .map(flush),
      );
      return null;
    },

    prefetch(connection, { event, count, recallFrom }) {
      const { inFlight, homes } = edge.relayOf(connection);
      const isIt = ({ tag, route }: RelayedDelivery) => tag >= recallFrom! && route.heading.event === event;
      const recalled = recallFrom === undefined ? undefined : inFlight.held.all().filter(isIt);
      if (connection.service.consumers.some((consumer) => consumer.event === event))
        inFlight.prefetch.set(event, count);
      for (const { mail } of homes)
        mail.prefetch(
          event,
          count,
          recalled?.filter(({ from }) => from === mail),
        );
      for (const { tag } of recalled ?? []) inFlight.take(tag);
      if (recalled !== undefined) connection.link.notify('recalled', { event });
      return null;
    },

    get: (connection, { match = {}, timeoutMs = 0 }) => edge.relayOf(connection).gets.get(match, timeoutMs),

    async envelopes(connection, params) {
      const lists = await Promise.all(
        edge.relayOf(connection).homes.map((upstream) => upstream.call('envelopes', params)),
      );
      return lists
        .flat()
        .sort((a, b) => a.acceptedAt - b.acceptedAt)
        .slice(0, params.limit ?? DEFAULT_LIMIT);
    },
  };
}

function settle<M extends 'ack' | 'nack'>(relay: Relay, method: M, params: Params<M>): Promise<null> {
  const relayed = relay.inFlight.take(params.tag);
  if (relayed === undefined) throw noLongerHeld(params.tag);
  return relayed
    .from!.upstream.session!.call(method, { ...params, tag: relayed.upstreamTag })
    .catch((error: unknown) => {
      throw (error as Failure).code === MOVED ? noLongerHeld(params.tag) : error;
    });
}
