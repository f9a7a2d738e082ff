import { now } from '../../sdk/base/time.js';
import { encode } from '../../sdk/protocol/encode.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { fieldsOf } from '../../sdk/protocol/profile.js';
import type { Eventually } from '../core/model/policy.js';
import { weightOf } from '../core/model/registration-bytes.js';
import type { Service } from '../core/model/service.js';
import type { Partition } from '../core/partition.js';
import { successorPolicy } from '../core/settlement/orphans.js';
import { type ConnectionOperations, DEFAULT_LIMIT, type PartitionCalls } from './broker.js';
import { holdsMail } from './local-calls.js';
import { checkListing } from './sizes.js';

/** How one partition runs the operations on what a connection holds. */
export function localOperations(core: Partition, { clear, cancel, status }: PartitionCalls): ConnectionOperations {
  function settledOnDisk(service: Service): Promise<unknown> {
    const { committer, leases } = core;
    return leases.replyChecks.get(service)?.then(() => committer.durable()) ?? committer.durable();
  }

  /** Answers once the settlement is on disk, if its message is. */
  function settling(service: Service, tag: number, settle: () => void): Eventually<null> {
    const copy = service.leases.get(tag);
    if (copy === undefined) throw noLongerHeld(tag);
    const { stored } = copy.message.route;
    settle();
    return stored ? settledOnDisk(service).then(() => null) : null;
  }

  return {
    clear,
    cancel,
    status,
    stepTicket: ({ service }, { tag }) => core.parents.ticketFor(service, tag),

    moved({ lane }) {
      lane.graceUntil = now() + core.limits.arrivalGraceMs;
      return null;
    },

    drain({ service }) {
      core.presence.drain(service);
      return null;
    },

    /** With `ifQuietMs` it leaves only if no mail is here for it, and keeps no registration that could attract more. */
    async leave(connection, { disconnect, ifQuietMs }) {
      const { service, lane } = connection;
      if (ifQuietMs === undefined) {
        connection.depart(() => core.presence.depart(service, true, disconnect));
        if (!connection.durable) core.lanes.forget(lane);
      } else {
        if (hasWaitingMail(service) || now() - service.lastMailAt < ifQuietMs) return { left: false };
        connection.depart(() => core.presence.remove(service, successorPolicy(service)));
      }
      if (core.leases.replyChecks.has(service)) await core.leases.replyChecks.get(service);
      await core.committer.flush();
      return { left: true };
    },

    ack(connection, { tag, reply }) {
      const { service } = connection;
      const encoded = connection.checkSize(encode(reply, 'reply'));
      return settling(service, tag, () => core.leases.acknowledge(service, tag, encoded));
    },

    nack: ({ service }, { tag, ...refusal }) => settling(service, tag, () => core.leases.refuse(service, tag, refusal)),

    progress({ service }, { tag, value }) {
      const encoded = value === undefined ? undefined : encode(value, 'progress');
      const { headerBytes } = core.limits;
      if (encoded !== undefined && encoded.length > headerBytes)
        throw new ReflexError('TOO_LARGE', `progress is over limits.headerBytes of ${headerBytes}`);
      core.leases.progress(service, tag, encoded);
      return null;
    },

    async flush({ service }) {
      await settledOnDisk(service);
      if (core.committer.hasRefused) throw new ReflexError('STORE_FAILED', 'the store has no room for some replies');
      return null;
    },

    prefetch({ service }, { event, count, recallFrom }) {
      core.leases.prefetch(service, event, count, recallFrom);
      return null;
    },

    get: async ({ service }, { match = {}, timeoutMs = 0 }) => (await core.gets.get(service, match, timeoutMs)) ?? null,
    envelopes: ({ service }, { match = {}, limit = DEFAULT_LIMIT }) => core.gets.envelopes(service, match, limit),

    watch(connection, { watch, match = {} }) {
      const { peer, link } = connection;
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
  };
}

export function noLongerHeld(tag: number): ReflexError {
  const message = `the message with tag ${tag} is no longer held: it was settled, or its time ran out`;
  return new ReflexError('TIMEOUT', message, { retryable: false });
}

function hasWaitingMail({ id, declaration: { key }, consumers }: Service): boolean {
  return consumers.some(({ addresses }) => [...addresses].some((address) => holdsMail(address, { id, key })));
}
