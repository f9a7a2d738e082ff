import { failure, type Failure } from '../../../sdk/protocol/errors.js';
import type { Refusal } from '../../../sdk/protocol/operations.js';
import type { Consumer } from '../model/consumer.js';
import type { Thrown } from '../model/copy.js';

/** Why an attempt has failed that its worker has refused. `hides`: senders see only the errors that are exposed. */
export function failureOf(
  { service, event, compiled }: Consumer,
  refusal: Refusal,
  hides: boolean,
): [reason: Failure, thrown?: Thrown] {
  const { reason: message = 'no reason was given', retryable = true, code, stack, causes, unrun } = refusal;
  const { name, id } = service.identity;
  const handler = `the "${event}" handler of ${name === undefined ? id : `"${name}"`}`;
  const details = { outcome: 'unknown', retryable } as const;
  if (unrun === 'expired') return [failure('TIMEOUT', `"${event}" ran out of time before it could start`, details)];
  if (unrun === 'handled') return [failure('DISCONNECTED', `${handler} has succeeded, but its reply is lost`, details)];

  const expose = refusal.expose || compiled.declaration.exposeErrors;
  const reason = failure('HANDLER_FAILED', `${handler} failed: ${message}`, { ...details, handlerCode: code, expose });
  const isHidden = hides && !expose;
  const shown = isHidden ? failure('HANDLER_FAILED', `${handler} failed, and does not expose why`, details) : undefined;
  return [reason, { error: { message, code, stack, causes: causes?.length ? causes : undefined }, shown }];
}
