// What callers are told of a job.
import { toSystemTime } from '../../../../sdk/base/time.js';
import { decode } from '../../../../sdk/protocol/decode.js';
import type { Job } from '../../../../sdk/protocol/jobs.js';
import type { JobStatus } from '../../../../sdk/protocol/types.js';
import { Attempt, type Copy, LiveLease } from '../../model/copy.js';
import { groupOf } from '../../model/forward.js';
import { type Message, sendIdOf } from '../../model/message.js';
import type { Result } from './result.js';

/** One that runs, if any does. */
export function openCopyOf(message: Message): Copy | undefined {
  const copies = groupOf(message).flatMap((one) => one.copies());
  return copies.find(({ state }) => state instanceof Attempt) ?? copies.find(({ settled }) => !settled);
}

export function statusOfEnded({ error, expiresAt: time }: Result): JobStatus {
  const expiresAt = Math.floor(toSystemTime(time));
  return error ? { state: 'failed', error, expiresAt } : { state: 'done', expiresAt };
}

export function statusOfOpen({ state, attempts }: Copy): JobStatus & { attempt: number } {
  const progress = state instanceof LiveLease && state.progress ? decode(state.progress) : undefined;
  return { state: state instanceof Attempt ? 'running' : 'waiting', attempt: attempts + 1, progress };
}

export function jobOfOpen(copy: Copy): Job {
  const message = groupOf(copy.message)[0]!;
  const { params, event, from } = message.route;
  const step = message.details?.step;
  return {
    id: sendIdOf(message),
    to: params.to,
    event,
    from,
    ...statusOfOpen(copy),
    acceptedAt: Math.floor(toSystemTime(message.acceptedAt)),
    parent: step?.parent,
    step: step?.name,
  };
}

/** Nothing for a result of 0.1.0, which does not say what its job was. */
export function jobOfEnded(result: Result, isAdministrator: boolean): Job | undefined {
  const { id, job, attempts, acceptedAt, endedAt, error, step } = result;
  const hidden = isAdministrator ? result.hidden : undefined;
  return (
    job && {
      id,
      ...job,
      state: error ? 'failed' : 'done',
      attempt: attempts,
      acceptedAt,
      endedAt,
      error: hidden?.reason ?? error,
      thrown: hidden?.error,
      parent: step?.parent,
      step: step?.name,
    }
  );
}
