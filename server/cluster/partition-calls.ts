// What an edge asks of a partition by a call, since it needs no tunnel.
import type { Operations } from '../../sdk/protocol/operations.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import type { Eventually } from '../core/policy.js';
import { hasMailFor } from '../operations/greeting.js';
import { type Caller, type CallerMethod, operations } from '../operations/table.js';

interface PartitionCalls extends Pick<Operations, CallerMethod> {
  hasMail: { params: Declaration & { id: string }; result: boolean };
}

export type PartitionMethod = keyof PartitionCalls;
export type CallParams<M extends PartitionMethod> = PartitionCalls[M]['params'];
export type CallResult<M extends PartitionMethod> = PartitionCalls[M]['result'];

export const partitionCalls: {
  [M in PartitionMethod]: { run(caller: Caller, params: CallParams<M>): Eventually<CallResult<M>> };
} = {
  ...operations,
  hasMail: { run: ({ core, peer }, identity) => hasMailFor(core, peer.namespace, identity) },
};
