import type { RequestOptions, SendOptions, SubmitOptions } from '../contract.js';
import { checkListener, invalid } from '../options.js';
import type { Span } from '../protocol/bytes.js';
import { encode } from '../protocol/encode.js';
import { type Extras, requestTimeoutMs } from '../protocol/types.js';
import type { OutboundRoute } from './routes.js';

export type AnySendOptions = SendOptions & RequestOptions & SubmitOptions & Pick<Extras, 'step'>;

const optionNames = new Set(
  'delivery copies until priority excludeSelf headers delayMs idempotencyKey orderKey sticky ttlMs timeoutMs aliveMs keepMs direct signal onProgress'.split(
    ' ',
  ),
);

/** Refuses a mistyped option and encodes those that travel with each message. The server checks their values. */
export function encodeExtras(options: AnySendOptions): Span | undefined {
  if (typeof options !== 'object' || options === null) {
    throw invalid('after the body come options, such as { timeoutMs: 5000 }');
  }
  for (const name in options) {
    if (optionNames.has(name) || name === 'step') continue;
    throw invalid(`"${name}" is not a send option. They are: ${[...optionNames].join(', ')}.`);
  }
  const { headers, delayMs, idempotencyKey, orderKey, sticky, step, onProgress } = options;
  if (onProgress !== undefined) checkListener('"onProgress"', onProgress);
  if ((headers ?? delayMs ?? idempotencyKey ?? orderKey ?? sticky ?? step) === undefined) return undefined;
  return encode({ headers, delayMs, idempotencyKey, orderKey, sticky, step }, 'options');
}

/** How long after the call the message is still wanted. */
export function lifetimeOf(route: OutboundRoute, options: AnySendOptions | undefined): number {
  if (!route.request && options?.timeoutMs !== undefined) {
    throw invalid('"timeoutMs" is for requests. Bound a send with "ttlMs" or "signal".');
  }
  const timeoutMs = route.request ? (options?.timeoutMs ?? requestTimeoutMs(route.params)) : Infinity;
  const ttlMs = options?.ttlMs ?? Infinity;
  if (typeof ttlMs === 'number' && typeof timeoutMs === 'number' && ttlMs > 0 && timeoutMs > 0) {
    const lifetime = Math.min(ttlMs, timeoutMs);
    return lifetime > 2 ** 48 ? Infinity : lifetime;
  }
  throw invalid('"ttlMs" and "timeoutMs" must be numbers above 0');
}
