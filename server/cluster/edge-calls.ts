import { now } from '../../sdk/base/time.js';
import { DEFAULT_PAGE } from '../../sdk/protocol/admin.js';
import { clearedByAny } from '../../sdk/protocol/operations.js';
import { fieldsOf } from '../../sdk/protocol/profile.js';
import { joinPages } from '../core/ingress/dead-letter-filter.js';
import { mergePages } from '../core/jobs/newest.js';
import { FATES } from '../core/jobs/parents.js';
import { firstRooms } from '../core/rooms/reader.js';
import {
  type CallName,
  type CallParams,
  DEFAULT_LIMIT,
  type PartitionCalls,
  type Requester,
} from '../operations/broker.js';
import { listServices } from './directory.js';
import type { Edge } from './edge.js';
import { callAboutJob } from './job-calls.js';
import { COMMON } from './placement.js';

/** A wait is asked for this long at a time, so that none outlasts its client by much. */
const RESULT_SLICE_MS = 30_000;

const sum = async (counts: Promise<{ count: number }>[]) => ({
  count: (await Promise.all(counts)).reduce((total, { count }) => total + count, 0),
});

/** How an edge answers the calls that need no connection: it asks the partitions, and joins what they say. */
export function edgeCalls(edge: Edge): PartitionCalls {
  const everywhere = <Name extends CallName>({ peer }: Requester, name: Name, params: CallParams<Name>) =>
    edge.cluster.partitions.map((partition) => edge.cluster.call(partition, peer, name, params));
  const atRoom =
    <Name extends 'members' | 'readRoom' | 'clearPublication'>(name: Name) =>
    ({ peer }: Requester, params: CallParams<Name>) =>
      edge.cluster.call(edge.cluster.placement.ofRoom(params.room), peer, name, params);

  return {
    members: atRoom('members'),
    readRoom: atRoom('readRoom'),
    clearPublication: atRoom('clearPublication'),
    status: (from, params) => callAboutJob(edge.cluster, from, 'status', params),
    knowsJob: async (from, params) => (await Promise.all(everywhere(from, 'knowsJob', params))).includes(true),
    services: ({ peer }, { match = {} }) => listServices(edge.cluster, peer.namespace, fieldsOf(match)),
    clear: async (from, params) => ({ cleared: await clearedByAny(everywhere(from, 'clear', params)) }),
    cancel: async (from, params) => ({ cleared: await clearedByAny(everywhere(from, 'cancel', params)) }),
    clearMatching: (from, params) => sum(everywhere(from, 'clearMatching', params)),
    jobs: async (from, params) => mergePages(params, await Promise.all(everywhere(from, 'jobs', params))),
    endSession: (from, params) => sum(everywhere(from, 'endSession', params)),
    redrive: (from, params) => sum(everywhere(from, 'redrive', params)),
    purge: (from, params) => sum(everywhere(from, 'purge', params)),
    pause: async (from, params) => (await Promise.all(everywhere(from, 'pause', params)))[COMMON]!,
    resume: async (from, params) => (await Promise.all(everywhere(from, 'resume', params)))[COMMON]!,

    async fates(from, params) {
      const answers = await Promise.all(everywhere(from, 'fates', params));
      return params.parents.map((_, at) => FATES.find((fate) => answers.some((fates) => fates[at] === fate))!);
    },

    async result(from, { timeoutMs = 0, ...asked }) {
      for (const deadline = now() + timeoutMs; ;) {
        const params = { ...asked, timeoutMs: Math.max(0, Math.min(deadline - now(), RESULT_SLICE_MS)) };
        const result = await callAboutJob(edge.cluster, from, 'result', params);
        const hasNews = result.expiresAt !== undefined || Boolean(result.updates?.length);
        if (hasNews || now() >= deadline || from.signal.aborted) return result;
        asked.seen = result.seen;
      }
    },

    async rooms(from, params) {
      const lists = await Promise.all(everywhere(from, 'rooms', params));
      const rooms = lists.flatMap((list) => list.rooms);
      return { rooms: firstRooms(rooms, params.limit), total: lists.reduce((all, { total }) => all + total, 0) };
    },

    async deadLetters(from, params) {
      const lists = await Promise.all(everywhere(from, 'deadLetters', params));
      return lists
        .flat()
        .sort((a, b) => a.diedAt - b.diedAt)
        .slice(0, params.limit ?? DEFAULT_LIMIT);
    },

    deadLetterPage: async (from, params) =>
      joinPages(await Promise.all(everywhere(from, 'deadLetterPage', params)), params.limit ?? DEFAULT_PAGE),

    processing({ peer }, params) {
      const { cluster } = edge;
      return cluster.call(cluster.placement.of(fieldsOf(params.to), params.event), peer, 'processing', params);
    },

    async hasMail({ peer }, identity) {
      const { cluster } = edge;
      const homes = cluster.placement.homesOf(identity);
      return (await Promise.all(homes.map((home) => cluster.call(home, peer, 'hasMail', identity)))).includes(true);
    },

    async abandon(from, params) {
      // If a partition is not told, what it keeps returns when its time is up.
      await Promise.allSettled(everywhere(from, 'abandon', params));
      return null;
    },
  };
}
