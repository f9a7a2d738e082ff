import { once } from 'node:events';
import { DEFAULT_PAGE } from '../../sdk/protocol/admin.js';
import { fieldsOf } from '../../sdk/protocol/profile.js';
import { processingOf } from '../core/dispatch/processing.js';
import { JobSearch } from '../core/jobs/search.js';
import type { Address } from '../core/model/address.js';
import type { Partition } from '../core/partition.js';
import { DEFAULT_LIMIT, type PartitionCalls, type Requester } from './broker.js';

const ownerOf = ({ peer: { namespace, user } }: Requester) => ({ namespace, user });
const reachOf = ({ peer: { namespace, user } }: Requester, all?: boolean, stepKey?: string) => ({
  namespace,
  user,
  all,
  stepKey,
});

/** How one partition answers the calls that need no connection. */
export function localCalls(core: Partition): PartitionCalls {
  const pausing =
    (change: 'add' | 'lift'): PartitionCalls['pause'] =>
    async ({ peer }, { match }) => {
      core.pauses[change](peer.namespace, fieldsOf(match));
      await core.committer.durable();
      return { paused: core.pauses.list(peer.namespace) };
    };

  const withdrawing =
    (how: 'clear' | 'cancel'): PartitionCalls['clear'] =>
    async (from, { id, all }) => {
      const cleared = await core.withdrawals.byId(how, reachOf(from, all), id);
      if (cleared) await core.committer.durable();
      return { cleared };
    };

  return {
    status: (from, { id, all }) => core.results.status(id, reachOf(from, all)),
    jobs: (from, { all, ...query }) => new JobSearch(core, reachOf(from, all), query).run(),
    fates: (_from, query) => core.parents.fatesOf(query),
    knowsJob: (_from, { id }) => core.results.knows(id),
    services: ({ peer }, { match = {} }) => core.registry.list(peer.namespace, fieldsOf(match)),
    members: ({ peer }, { room }) => core.roomReader.members(peer.namespace, room),
    readRoom: ({ peer }, query) => core.roomReader.read(peer.namespace, query),
    rooms: ({ peer }, query) => core.roomReader.list(peer.namespace, query),
    clearPublication: async ({ peer }, { room, position }) => ({
      count: Number(await core.trimmer.clear(peer.namespace, room, position)),
    }),
    pause: pausing('add'),
    resume: pausing('lift'),

    result: (from, params) =>
      core.results
        .read(params, reachOf(from, params.all, params.stepKey), from.signal)
        .catch(async (error: unknown) => {
          // A client asks again after its connection has ended, and would take an answer for the job's own failure.
          if (core.stopped && !from.signal.aborted) await once(from.signal, 'abort');
          throw error;
        }),

    processing({ peer }, { to, event }) {
      core.addresses.sweep();
      return processingOf(core.addresses.get(peer.namespace, fieldsOf(to), event));
    },

    async endSession(from, { sticky }) {
      const count = core.sessions.end(ownerOf(from), sticky);
      if (count > 0) await core.committer.durable();
      return { count };
    },

    clear: withdrawing('clear'),
    cancel: withdrawing('cancel'),

    async clearMatching(from, { match, all }) {
      const count = await core.withdrawals.clearMatching(reachOf(from, all), match);
      await core.committer.durable();
      return { count };
    },

    deadLetters: ({ peer }, { match = {}, limit = DEFAULT_LIMIT, bodies = false }) =>
      core.deadLetterAdmin.list(peer.namespace, match, limit, bodies),

    deadLetterPage: ({ peer }, { match = {}, limit = DEFAULT_PAGE, cursor }) =>
      core.deadLetterAdmin.page(peer.namespace, match, limit, cursor),

    async redrive({ peer }, { match }) {
      const count = await core.deadLetterAdmin.redrive(peer.namespace, match);
      await core.committer.durable();
      return { count };
    },

    async purge({ peer }, { match }) {
      const count = await core.deadLetterAdmin.purge(peer.namespace, match);
      await core.committer.durable();
      return { count };
    },

    hasMail({ peer }, identity) {
      if (core.registry.services.has(identity.id)) return true;
      return Object.keys(identity.events ?? {})
        .flatMap((event) => core.addresses.matching(peer.namespace, identity, event))
        .some((address) => holdsMail(address, identity));
    },

    abandon(_from, { id }) {
      core.suspensions.abandon(id);
      return null;
    },
  };
}

/** A seed stays after its copy is taken. Without a key, who took it is forgotten on leaving, so it counts for ever. */
export function holdsMail({ open, seeds }: Address, { id, key }: { id: string; key?: string }): boolean {
  if (open > (seeds?.size ?? 0)) return true;
  return [...(seeds ?? [])].some(({ message }) => key === undefined || !message.details?.takenBy?.has(id));
}
