import type { Span } from '../../../sdk/protocol/bytes.js';
import { decode, type DecodeMode } from '../../../sdk/protocol/decode.js';
import { failure, type Failure, messageOf } from '../../../sdk/protocol/errors.js';
import { describeProfile } from '../../../sdk/protocol/profile.js';
import { effort } from '../../schema/effort.js';
import type { Validator, Verdict } from '../../schema/validator.js';
import type { Address } from '../model/address.js';
import type { Consumer } from '../model/consumer.js';
import { type Copy, isOneOfSeveral } from '../model/copy.js';
import type { Message } from '../model/message.js';
import type { Route } from '../model/route.js';
import type { Registry } from '../registry/registry.js';

/** A costly check is under way. When it resolves, ask again: the message remembers the verdict. */
export type Checking = Promise<unknown>;

const LARGE_BYTES = 64 * 1024;
const decodeLarge = (body: Span, mode: DecodeMode) => effort.measure(() => decode(body, mode));

let decodedSpan: Span | undefined;
let decodedBody: unknown;

/** Saves decoding a body twice when reflexes have just been shown it, frozen. */
export function noteDecoded(span: Span, body: unknown): void {
  decodedSpan = span;
  decodedBody = body;
}

function bodyToCheck(span: Span, mode: DecodeMode): unknown {
  if (span !== decodedSpan) return span.length > LARGE_BYTES ? decodeLarge(span, mode) : decode(span, mode);
  const body = decodedBody;
  decodedSpan = decodedBody = undefined;
  return body;
}

/** The consumers that would take the message, though no more than it has copies; or why its body is refused. */
export function findCandidates(message: Message, address: Address): Consumer[] | Failure | Checking {
  const { route } = message;
  let body: unknown;
  try {
    if (!isRetry(message)) body = bodyToCheck(message.body!, address.reads);
  } catch (error) {
    return malformedBody(error);
  }
  const wanted = route.copies === 'all' ? Infinity : route.copies;
  const candidates: Consumer[] = [];
  let refusedBy: Validator | undefined;
  let problem: string | undefined;
  for (const consumer of address.consumers) {
    const { service, validator } = consumer;
    if (!service.active || route.excludes(service.id)) continue;
    if (wanted > 1 && (service.standby || (route.request && service.attachment === undefined))) continue;
    if (needsCheck(message, validator)) {
      const found = validator === refusedBy ? problem : verdictOn(message, validator, message.body!, body);
      if (found instanceof Promise) return found;
      if (found !== undefined) {
        [refusedBy, problem] = [validator, found];
        continue;
      }
    }
    if (candidates.push(consumer) === wanted) break;
  }
  if (candidates.length > 0 || problem === undefined) return candidates;
  return failure(
    'INVALID_BODY',
    `no service ${describeProfile(route.profile)} accepts this "${route.event}": ${problem}`,
  );
}

/** Why a publication's body is refused, if it is. One that is malformed would break the link of every member. */
export function checkBody(message: Message, schema: Validator | undefined): Failure | undefined | Checking {
  let body: unknown;
  try {
    if (!isRetry(message)) body = bodyToCheck(message.body!, schema?.reads ?? 'outline');
  } catch (error) {
    return malformedBody(error);
  }
  const problem = needsCheck(message, schema) ? verdictOn(message, schema, message.body!, body) : undefined;
  if (typeof problem !== 'string') return problem;
  return failure('INVALID_BODY', `the room "${message.route.room}" refuses this "${message.route.event}": ${problem}`);
}

function malformedBody(error: unknown): Failure {
  return failure('INVALID_BODY', `the body is ${messageOf(error)}`);
}

export function noAddressee({ profile, event, request, lane }: Route, registry: Registry): Failure {
  const namesakes = profile.name === undefined ? [] : registry.named(lane.namespace, profile.name);
  const misspelt =
    namesakes.length > 0 && !namesakes.some(({ consumers }) => consumers.some((one) => one.event === event));
  const cause = misspelt ? ' One of that name is there, and does not declare this event.' : '';
  const advice = request ? '' : " To wait for one, send with delivery: 'persistent'.";
  return failure('NO_ADDRESSEE', `no active service ${describeProfile(profile)} handles "${event}".${cause}${advice}`);
}

/** Whether a consumer whose profile matches is also allowed the message, and accepts its body. */
export function suits(copy: Copy, consumer: Consumer, body = copy.message.body!): boolean | Checking {
  if (!isAllowed(copy, consumer)) return false;
  if (!needsCheck(copy.message, consumer.validator)) return true;
  const verdict = verdictOn(copy.message, consumer.validator, body);
  return verdict instanceof Promise ? verdict : verdict === undefined;
}

/** Whether neither its sender has ruled the service out, nor does that have another copy. */
export function isAllowed(copy: Copy, { service: { id } }: Consumer): boolean {
  const { route, details } = copy.message;
  const hasAnother = isOneOfSeveral(copy) && details!.takenBy!.has(id) && details!.assigned?.get(copy) !== id;
  return !hasAnother && !route.excludes(id);
}

/** Those of an address's schemas that refuse the copy. Its body is decoded once for them all. */
export function refusersAmong({ message, queue }: Copy, schemas: readonly Validator[]): Validator[] | Checking {
  const refusers = schemas.filter((schema) => queue.excluded.has(schema));
  const open = schemas.filter((schema) => needsCheck(message, schema) && !queue.excluded.has(schema));
  if (open.length === 0) return refusers;
  return effort.measure(() => {
    const body = isRetry(message) ? undefined : decode(message.body!, queue.address.reads);
    for (const schema of open) {
      const verdict = verdictOn(message, schema, message.body!, body);
      if (verdict instanceof Promise) return verdict;
      if (verdict !== undefined) refusers.push(schema);
    }
    return refusers;
  });
}

function needsCheck({ acceptedBy }: Message, schema: Validator | undefined): schema is Validator {
  return schema !== undefined && schema !== acceptedBy;
}

/** Then the body is known to be well formed, and is decoded only for a schema that has yet to see it. */
function isRetry({ verdicts }: Message): boolean {
  return verdicts !== undefined;
}

function verdictOn(message: Message, schema: Validator, span: Span, decoded?: unknown): Verdict {
  const { verdicts } = message;
  const isKnown = verdicts !== undefined && verdicts.has(schema);
  const verdict = isKnown ? verdicts.get(schema) : schema.judge(span, 'body', decoded);
  if (!isKnown && (verdicts !== undefined || verdict instanceof Promise)) remember(message, schema, verdict);
  if (verdict === undefined) message.acceptedBy = schema;
  return verdict;
}

function remember(message: Message, schema: Validator, verdict: Verdict): void {
  const verdicts = (message.verdicts ??= new Map<Validator, Verdict>()).set(schema, verdict);
  // The first to wait for it, so that all the others find it settled.
  if (verdict instanceof Promise) void verdict.then((problem) => verdicts.set(schema, problem));
}
