import type { Span } from '../../../sdk/protocol/bytes.js';
import { decode, type DecodeMode } from '../../../sdk/protocol/decode.js';
import { failure, type Failure, messageOf } from '../../../sdk/protocol/errors.js';
import { describeProfile } from '../../../sdk/protocol/profile.js';
import { withEffort } from '../../schema/effort.js';
import type { Validator } from '../../schema/validator.js';
import type { Address } from '../model/address.js';
import type { Consumer } from '../model/consumer.js';
import { type Copy, isOneOfSeveral } from '../model/copy.js';
import type { Message } from '../model/message.js';
import type { Route } from '../model/route.js';
import type { Registry } from '../registry/registry.js';

const LARGE_BYTES = 64 * 1024;
const decodeLarge = (body: Span, mode: DecodeMode) => withEffort(() => decode(body, mode));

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
export function findCandidates(message: Message, address: Address): Consumer[] | Failure {
  const { route } = message;
  let body: unknown;
  try {
    body = bodyToCheck(message.body!, address.reads);
  } catch (error) {
    return failure('INVALID_BODY', `the body is ${messageOf(error)}`);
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
      const found = validator === refusedBy ? problem : problemWith(message, validator, body);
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

export function noAddressee({ profile, event, request, lane }: Route, registry: Registry): Failure {
  const namesakes = profile.name === undefined ? [] : registry.named(lane.namespace, profile.name);
  const misspelt =
    namesakes.length > 0 && !namesakes.some(({ consumers }) => consumers.some((one) => one.event === event));
  const cause = misspelt ? ' One of that name is there, and does not declare this event.' : '';
  const advice = request ? '' : " To wait for one, send with delivery: 'persistent'.";
  return failure('NO_ADDRESSEE', `no active service ${describeProfile(profile)} handles "${event}".${cause}${advice}`);
}

/** Whether a consumer whose profile matches is also allowed the message, and accepts its body. */
export function suits(copy: Copy, consumer: Consumer, body = copy.message.body!): boolean {
  return isAllowed(copy, consumer) && accepts(copy.message, consumer.validator, body);
}

/** Whether neither its sender has ruled the service out, nor does that have another copy. */
export function isAllowed(copy: Copy, { service: { id } }: Consumer): boolean {
  const { route, details } = copy.message;
  const hasAnother = isOneOfSeveral(copy) && details!.takenBy!.has(id) && details!.assigned?.get(copy) !== id;
  return !hasAnother && !route.excludes(id);
}

function accepts(message: Message, schema: Validator | undefined, body: Span): boolean {
  return !needsCheck(message, schema) || problemWith(message, schema, decode(body, schema.reads)) === undefined;
}

/** Tells which of an address's schemas refuse the copy, and decodes its body once for them all. */
export function refusalTest({ message, queue }: Copy): (schema: Validator | undefined) => boolean {
  const span = message.body!;
  const { reads } = queue.address;
  let body: unknown;
  return (schema) =>
    needsCheck(message, schema) &&
    (queue.excluded.has(schema) || problemWith(message, schema, (body ??= decode(span, reads))) !== undefined);
}

function needsCheck({ acceptedBy }: Message, schema: Validator | undefined): schema is Validator {
  return schema !== undefined && schema !== acceptedBy;
}

function problemWith(message: Message, schema: Validator, body: unknown): string | undefined {
  const problem = schema.check(body, 'body');
  if (problem === undefined) message.acceptedBy = schema;
  return problem;
}
