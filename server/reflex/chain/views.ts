import { toSystemTime } from '../../../sdk/base/time.js';
import type { Batch } from '../../../sdk/protocol/batch.js';
import type { Span } from '../../../sdk/protocol/bytes.js';
import { decode } from '../../../sdk/protocol/decode.js';
import { pack } from '../../../sdk/protocol/frames.js';
import { formatId } from '../../../sdk/protocol/ids.js';
import { MAX_WRAPPED_DEPTH } from '../../../sdk/protocol/tags.js';
import { type Declaration, deliveryOf, type Headers } from '../../../sdk/protocol/types.js';
import type { Message } from '../../core/model/message.js';
import type { Service } from '../../core/model/service.js';
import type * as api from '../api.js';

const NO_HEADERS = Object.freeze({});
const services = new WeakMap<Declaration, api.DeclaredService>();

/** A deep copy that cannot be changed. */
export function frozen<T>(value: T): T {
  return decode(pack(value), 'frozen', MAX_WRAPPED_DEPTH) as T;
}

export function envelopeView(message: Message, headers: Span | undefined, attempt: number): api.Envelope {
  const { body: _body, ...envelope } = messageView(message, undefined, headers, attempt);
  return Object.freeze(envelope);
}

/** A message as hooks see it. Throws if its body is malformed. */
export function messageView(
  message: Message,
  body: Span | undefined,
  headers: Span | undefined,
  attempt: number,
): api.Message {
  const { route, details } = message;
  return Object.freeze({
    id: message.id,
    event: route.event,
    to: route.params.to,
    from: route.from,
    headers: headersView(headers),
    body: body && decode(body, 'frozen'),
    attempt,
    namespace: route.lane.namespace,
    delivery: deliveryOf(route.params),
    copies: route.copies,
    priority: route.priority,
    request: route.request,
    submitted: route.submit,
    expiresAt: details?.expiresAt ? Math.floor(toSystemTime(details.expiresAt)) : undefined,
    orderKey: details?.orderKey,
    sticky: details?.sticky,
    aliveMs: route.params.aliveMs,
  });
}

/** The same for a message of a room, on its way to a member. */
export function publicationView(
  namespace: string,
  room: string,
  { heading, publications }: Batch,
  index: number,
  body: Span,
  headers: Span | undefined,
): api.Message {
  return Object.freeze({
    id: formatId(heading.origin, publications[index]!.seq),
    event: heading.event,
    to: Object.freeze({ room }),
    from: Object.freeze(heading.from),
    headers: headersView(headers),
    body: decode(body, 'frozen'),
    attempt: 1,
    namespace,
    delivery: heading.term === undefined ? 'transient' : 'guaranteed',
    copies: 'all',
    priority: 0,
    request: false,
    submitted: false,
    expiresAt: undefined,
    orderKey: undefined,
    sticky: undefined,
    aliveMs: undefined,
  });
}

function headersView(headers: Span | undefined): Headers {
  return headers === undefined ? NO_HEADERS : (decode(headers, 'frozen') as Headers);
}

export function serviceView({
  id,
  namespace,
  declaration,
}: Pick<Service, 'id' | 'namespace' | 'declaration'>): api.DeclaredService {
  if (!services.has(declaration)) services.set(declaration, frozen({ ...declaration, key: undefined, id, namespace }));
  return services.get(declaration)!;
}
