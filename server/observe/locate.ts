import { toSystemTime } from '../../sdk/base/time.js';
import type { CopyLocation, ServiceName } from '../../sdk/protocol/admin.js';
import { parseId } from '../../sdk/protocol/ids.js';
import { Attempt, boundTo, type Copy, DeadLetterInfo } from '../core/model/copy.js';
import { groupOf } from '../core/model/forward.js';
import { sendIdOf, waitingEnvelopeOf } from '../core/model/message.js';
import type { Service } from '../core/model/service.js';
import type { Partition } from '../core/partition.js';
import type { Registry } from '../core/registry/registry.js';
import { isRefused, takersOf } from './queues.js';

export const MAX_LOCATED = 1000;

/** The sender's id finds all that a reflex has made of its message, and the id of one such part finds that part. */
export function locate(core: Partition, namespace: string, id: string, server: string): CopyLocation[] {
  const { origin, seq } = parseId(id);
  const lane = core.lanes.byOrigin.get(origin) ?? core.lanes.byOrigin.get(origin.replace(/-\d+$/, ''));
  const message = lane?.namespace === namespace && Number.isInteger(seq) ? lane.find(seq) : undefined;
  return (message === undefined ? [] : groupOf(message))
    .filter((one) => one.id === id || sendIdOf(one) === id)
    .flatMap((one) => one.copies())
    .slice(0, MAX_LOCATED)
    .map((copy) => ({
      ...waitingEnvelopeOf(copy, copy.message.details?.headers),
      ...stateOf(copy, core),
      ...takersOf(copy.queue.consumers),
      refused: copy.waits && isRefused(copy.queue) ? 1 : undefined,
      service: serviceOf(copy, core.registry),
      server,
    }));
}

export function nameOf({ identity: { id, name } }: Service): ServiceName {
  return { id, name };
}

/** Who holds a copy, or the one service that it is for. */
export function serviceOf(copy: Copy, registry: Registry): ServiceName | undefined {
  if (copy.state instanceof Attempt) return nameOf(copy.state.consumer.service);
  const id = boundTo(copy);
  return id === undefined ? undefined : { id, name: registry.services.get(id)?.identity.name };
}

function stateOf(copy: Copy, { backlog }: Partition): Pick<CopyLocation, 'state' | 'dueAt' | 'reason'> {
  const { state } = copy;
  if (state instanceof Attempt) return { state: 'running' };
  if (state instanceof DeadLetterInfo) return { state: 'dead', reason: state.reason };
  const deadline = backlog.timers.get(copy);
  if (deadline !== undefined) return { state: 'delayed', dueAt: Math.floor(toSystemTime(deadline.at)) };
  return { state: state === 'seed' ? 'seed' : state === 'queued' || state === 'new' ? 'waiting' : 'held' };
}
