// What an edge asks of a partition by a call, since it needs no tunnel.
import { ReflexError } from '../../sdk/protocol/errors.js';
import type { Operations } from '../../sdk/protocol/operations.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import type { Eventually } from '../core/model/policy.js';
import { hasMailFor } from '../operations/greeting.js';
import { type Caller, type CallerMethod, operations } from '../operations/table.js';

interface PartitionCalls extends Pick<Operations, CallerMethod> {
  hasMail: { params: Declaration & { id: string }; result: boolean };
  knowsJob: { params: { id: string }; result: boolean };
  abandon: { params: { id: string }; result: null };
}

export type PartitionMethod = keyof PartitionCalls;
export type CallParams<M extends PartitionMethod> = PartitionCalls[M]['params'];
export type CallResult<M extends PartitionMethod> = PartitionCalls[M]['result'];

export const partitionCalls: {
  [M in PartitionMethod]: { run(caller: Caller, params: CallParams<M>): Eventually<CallResult<M>> };
} = {
  ...operations,
  hasMail: { run: ({ core, peer }, identity) => hasMailFor(core, peer.namespace, identity) },
  knowsJob: { run: ({ core }, { id }) => core.results.knows(id) },
  abandon: {
    run({ core }, { id }) {
      core.suspensions.abandon(id);
      return null;
    },
  },
};

/** Made a second time, such a call would say that there was nothing to change. */
export function tellsWhatItChanged(method: string): boolean {
  return ['clear', 'redrive', 'purge', 'endSession'].includes(method);
}

export function answerLost(method: string): ReflexError {
  const message = `a partition moved during ${method}(), which may have taken effect. Call it again.`;
  return new ReflexError('DISCONNECTED', message, { outcome: 'unknown' });
}
