import { within } from '../../sdk/base/time.js';
import type { ReflexError } from '../../sdk/protocol/errors.js';
import type { CallParams, CallResult, Requester } from '../operations/broker.js';
import type { Cluster } from './cluster.js';

/** How long a partition that is moving may hold up the search for a job that it does not have. */
const SEARCH_MS = 500;

/**
 * An id does not tell which partition has its job. All are first asked to look in their memory, so that a job that runs
 * or has just ended costs no read of the database.
 */
export async function callAboutJob<M extends 'status' | 'result'>(
  cluster: Cluster,
  { peer }: Requester,
  method: M,
  params: CallParams<M>,
): Promise<CallResult<M>> {
  const search = firstTrue(cluster.partitions.map((one) => cluster.call(one, peer, 'knowsJob', { id: params.id })));
  const partition = (await within(SEARCH_MS, search)) ? await search : undefined;
  if (partition !== undefined) return cluster.call(partition, peer, method, params);
  return whereFound(cluster.partitions.map((one) => cluster.call(one, peer, method, params)));
}

/** The index of the first answer to come that is true. */
function firstTrue(answers: Promise<boolean>[]): Promise<number | undefined> {
  return new Promise((resolve) => {
    const seen = answers.map(async (answer, index) => (await answer) && resolve(index));
    void Promise.allSettled(seen).then(() => resolve(undefined));
  });
}

/** The one answer that is not NOT_FOUND. */
async function whereFound<T>(answers: Promise<T>[]): Promise<T> {
  try {
    return await Promise.any(answers);
  } catch (all) {
    const errors = (all as AggregateError).errors as ReflexError[];
    throw errors.find(({ code }) => code !== 'NOT_FOUND') ?? errors[0]!;
  }
}
