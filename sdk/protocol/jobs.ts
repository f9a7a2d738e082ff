import type { Failure } from './errors.js';
import type { Profile } from './profile.js';
import type { DeadLetterProfile, HandlerError, JobResult, JobStatus, Sender } from './types.js';

/** Matches the jobs that fit every field given. Times are in milliseconds since 1970. */
export interface JobQuery {
  /** One job. */
  id?: string;
  /** The steps of this message. */
  parent?: string;
  /** Matched against how the job was addressed. */
  to?: Profile;
  event?: string;
  state?: JobStatus['state'];
  acceptedAfter?: number;
  acceptedBefore?: number;
  /** Default 100, and at most 1,000. */
  limit?: number;
  /** From the page before. */
  cursor?: string | undefined;
}

export interface Job extends Pick<JobStatus, 'state' | 'progress'> {
  id: string;
  to: Profile;
  event: string;
  from: Sender;
  /** The one that runs or comes next. Once it has ended: how many it had. */
  attempt: number;
  acceptedAt: number;
  endedAt?: number;
  error?: Failure;
  /** For administrators: what its handler threw, with the stack and causes. */
  thrown?: HandlerError;
  /** For a step: the id of its parent, and its name there. */
  parent?: string;
  step?: string;
}

export interface JobPage {
  /** Newest first. */
  jobs: Job[];
  /** Given if there are older ones. */
  cursor?: string;
}

export interface ClearFilter extends Omit<DeadLetterProfile, 'id'> {
  to: Profile;
}

export interface ResultParams {
  id: string;
  timeoutMs?: number;
  /** Ends the wait also at progress that is newer than this: 0 at first, and then the `seen` of the last answer. */
  seen?: number;
  /** For a step, which the worker of another user may have submitted. */
  stepKey?: string;
}

export interface FollowedResult extends JobResult {
  /** With `seen`: the values of `progress()` since then, oldest first. */
  updates?: unknown[];
  seen?: number;
}

/** As the schedule reflex's service lists them. */
export interface ScheduleInfo {
  name: string;
  cron?: string;
  timeZone?: string;
  everyMs?: number;
  to: string;
  event: string;
  body?: unknown;
  missed: 'once' | 'skip';
  overlap: boolean;
  configured: boolean;
  nextRunAt: number;
  lastRun?: { id: string; at: number; state?: Job['state'] };
  runs: number;
  skipped: number;
  error?: string;
}
