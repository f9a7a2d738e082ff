// What an edge has worked out about a message, on its way to the partition that is to take it.
import { Span } from '../../sdk/protocol/bytes.js';
import { pack, unpack } from '../../sdk/protocol/frames.js';
import type { RouteParams, Step } from '../../sdk/protocol/types.js';
import { taskTime } from '../base/clock.js';
import { Forward, type Part } from '../core/model/forward.js';
import { type Details, Message } from '../core/model/message.js';
import type { Route } from '../core/model/route.js';

/** Times are counted from the writing, since the two clocks differ. */
interface SendMetadata {
  headers?: Uint8Array;
  dueInMs?: number;
  orderKey?: string;
  idempotencyKey?: string;
  sticky?: string;
  step?: Step;
  part?: Part;
  /** The further messages of a forward. One with no body has the first one's. */
  forks?: (SendMetadata & { params: RouteParams; branch: number; lifetimeMs: number; body?: Uint8Array })[];
}

/** 0 for a message with no time limit. */
export function lifetimeMsOf({ details }: Message, time: number): number {
  return details === undefined || details.expiresAt === 0 ? 0 : Math.max(1, Math.floor(details.expiresAt - time));
}

/** Nothing for the many messages that have none. */
export function packMetadata(message: Message, time: number): Span | undefined {
  const { details } = message;
  if (details === undefined) return undefined;
  const { headers, dueAt, orderKey, idempotencyKey, sticky, forward } = details;
  if (dueAt === 0 && (headers ?? orderKey ?? idempotencyKey ?? sticky ?? forward) === undefined) return undefined;
  const forks = forward?.messages.slice(1).map((fork) => ({
    ...metadataOf(fork.details!, time),
    params: fork.route.params,
    branch: fork.route.branch,
    lifetimeMs: lifetimeMsOf(fork, time),
    body: fork.body === message.body ? undefined : fork.body!.toBytes(),
  }));
  return pack({ ...metadataOf(details, time), forks } satisfies SendMetadata);
}

export function applyMetadata(
  message: Message,
  packed: Span,
  routeFor: (params: RouteParams, branch: number) => Route,
): void {
  const { forks, ...metadata } = unpack(packed) as SendMetadata;
  const forward = forks && new Forward();
  const apply = (one: Message, { headers, dueInMs, part, ...keys }: SendMetadata) => {
    Object.assign(one.more, keys, { headers: headers && Span.of(headers), dueAt: dueInMs ? taskTime() + dueInMs : 0 });
    forward?.add(one, part!);
  };
  apply(message, metadata);
  for (const { params, branch, lifetimeMs, body, ...rest } of forks ?? []) {
    const fork = new Message(routeFor(params, branch), message.seq, body ? Span.of(body) : message.body);
    fork.more.expiresAt = lifetimeMs && taskTime() + lifetimeMs;
    apply(fork, rest);
  }
}

function metadataOf(
  { headers, dueAt, orderKey, idempotencyKey, sticky, step, part }: Details,
  time: number,
): SendMetadata {
  return {
    headers: headers?.toBytes(),
    dueInMs: dueAt > time ? dueAt - time : undefined,
    orderKey,
    idempotencyKey,
    sticky,
    step,
    part,
  };
}
