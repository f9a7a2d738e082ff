import type { Batch } from '../../../sdk/protocol/batch.js';
import type { Span } from '../../../sdk/protocol/bytes.js';
import type { Limits } from '../../config/limits.js';
import type { Copy } from '../../core/model/copy.js';
import { andThen, type DeliveryVerdict, type Eventually } from '../../core/model/policy.js';
import type { Service } from '../../core/model/service.js';
import { encodeHeaders } from '../../operations/sends.js';
import type { RoomInspector } from '../../rooms/types.js';
import { type Generation, passThrough } from './generation.js';
import { causedBy } from '../hops.js';
import type * as api from '../api.js';
import type { Reflex } from '../reflex.js';
import type { Chain } from './chain.js';
import { type Cause, senderOf } from '../rests.js';
import { checkCopyChange, encodeBody, rejectionIn } from './verdicts.js';
import { messageView, publicationView, serviceView } from './views.js';

type Viewer = (body: Span, headers: Span | undefined) => api.Message;

interface Inspection {
  generation: Generation;
  reflexes: Reflex[];
  cause: Cause;
  limits: Limits;
}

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
  const viewOf: Viewer = (body, headers) => messageView(message, body, headers, attempts + 1);
  const content = { body: message.body!, headers: message.details?.headers };
  return runOnDeliver({ generation, reflexes, cause: senderOf(message.route), limits }, viewOf, content, service);
}

/** `onDeliver` for the messages of rooms. */
export class RoomInspection implements RoomInspector {
  constructor(readonly chain: Chain) {}

  inspects(room: string, batch: Batch): boolean {
    return this.chain.generation.with.onDeliver.length > 0 && this.#reflexesFor(room, batch).length > 0;
  }

  inspect(room: string, batch: Batch, index: number, service: Service): Eventually<DeliveryVerdict> {
    const { generation, config } = this.chain;
    const { namespace } = service;
    const { id, user = id } = batch.heading.from;
    const viewOf: Viewer = (body, headers) => publicationView(namespace, room, batch, index, body, headers);
    const call = {
      generation,
      reflexes: this.#reflexesFor(room, batch),
      cause: { namespace, user },
      limits: config.limits,
    };
    return runOnDeliver(call, viewOf, batch.publications[index]!, service);
  }

  /** What a reflex publishes skips that reflex. */
  #reflexesFor(room: string, { heading: { event, from } }: Batch): Reflex[] {
    return this.chain.generation.with.onDeliver.filter(
      (reflex) => reflex.coversRoom(room) && reflex.matchesEvent(event) && from.user !== `reflex:${reflex.name}`,
    );
  }
}

function runOnDeliver(
  { generation, reflexes, cause, limits }: Inspection,
  viewOf: Viewer,
  { body, headers }: { body: Span; headers: Span | undefined },
  service: Service,
): Eventually<DeliveryVerdict> {
  let view = viewOf(body, headers);
  let verdict: DeliveryVerdict;

  const take = (result: unknown) => {
    const reason = rejectionIn(result, 'REJECTED');
    if (reason !== undefined) return (verdict = { is: 'rejected', reason }).reason;
    const { change } = checkCopyChange(result);
    if ('body' in change) body = encodeBody(change.body, limits);
    if (change.headers !== undefined) headers = encodeHeaders(change.headers, limits.headerBytes);
    view = viewOf(body, headers);
    verdict = { is: 'changed', body, headers };
    return undefined;
  };
  const refusal = generation.run(
    passThrough(
      'onDeliver',
      reflexes,
      ({ hooks }) => causedBy(view.headers, () => hooks.onDeliver!(view, serviceView(service))),
      take,
      cause,
    ),
  );
  return andThen(refusal, (reason) =>
    reason === undefined || verdict?.is === 'rejected' ? verdict : { is: 'failed' },
  );
}
