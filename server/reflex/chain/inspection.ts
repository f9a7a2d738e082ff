import type { Limits } from '../../config/limits.js';
import type { Copy } from '../../core/model/copy.js';
import { andThen, type DeliveryVerdict, type Eventually } from '../../core/model/policy.js';
import type { Service } from '../../core/model/service.js';
import { encodeHeaders } from '../../operations/sends.js';
import { type Generation, passThrough } from './generation.js';
import { causedBy } from '../hops.js';
import { senderOf } from '../rests.js';
import { checkCopyChange, encodeBody, rejectionIn } from './verdicts.js';
import { messageView, serviceView } from './views.js';

/** Runs the `onDeliver` chain on one copy for one receiver. */
export function inspect(
  { message, attempts }: Copy,
  service: Service,
  generation: Generation,
  limits: Limits,
): Eventually<DeliveryVerdict> {
  const reflexes = generation.with.onDeliver.filter(
    (reflex) => reflex.sees(message.route) && reflex.matchesService(service.identity.name),
  );
  if (reflexes.length === 0) return undefined;
  let body = message.body!;
  let headers = message.details?.headers;
  let view = messageView(message, body, headers, attempts + 1);
  let verdict: DeliveryVerdict;

  const take = (result: unknown) => {
    const reason = rejectionIn(result, 'REJECTED');
    if (reason !== undefined) return (verdict = { is: 'rejected', reason }).reason;
    const { change } = checkCopyChange(result);
    if ('body' in change) body = encodeBody(change.body, limits);
    if (change.headers !== undefined) headers = encodeHeaders(change.headers, limits.headerBytes);
    view = messageView(message, body, headers, attempts + 1);
    verdict = { is: 'changed', body, headers };
    return undefined;
  };
  const refusal = generation.run(
    passThrough(
      'onDeliver',
      reflexes,
      ({ hooks }) => causedBy(view.headers, () => hooks.onDeliver!(view, serviceView(service))),
      take,
      senderOf(message.route),
    ),
  );
  return andThen(refusal, (reason) =>
    reason === undefined || verdict?.is === 'rejected' ? verdict : { is: 'failed' },
  );
}
