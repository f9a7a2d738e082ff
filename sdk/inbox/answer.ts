import type { Span } from '../protocol/bytes.js';
import { encode } from '../protocol/encode.js';
import { messageOf } from '../protocol/errors.js';
import { MAX_CAUSES, MAX_ERROR_TEXT, type Refusal } from '../protocol/operations.js';
import type { ErrorInfo } from '../protocol/types.js';

/** How a handler ended, when there is more to say than that it succeeded. */
export type Answer = Span | Refusal;

type Thrown = Partial<Record<'code' | 'stack' | 'cause' | 'retryable' | 'expose', unknown>>;

const textOf = (value: unknown) =>
  typeof value === 'string' || typeof value === 'number' ? `${value}`.slice(0, MAX_ERROR_TEXT) : undefined;

export function refusalOf(error: unknown): Refusal {
  try {
    const chain: ErrorInfo[] = [];
    for (let link = error; chain.length === 0 || (link && chain.length <= MAX_CAUSES);) {
      const { code, stack, cause } = (link ?? {}) as Thrown;
      chain.push({ message: textOf(messageOf(link))!, code: textOf(code), stack: textOf(stack) });
      link = cause;
    }
    const [{ message: reason, code, stack }, ...causes] = chain as [ErrorInfo];
    const { retryable, expose } = (error ?? {}) as Thrown;
    return { reason, code, stack, causes, retryable: retryable !== false, expose: expose === true };
  } catch {
    // One of its getters has thrown.
    return { reason: textOf(messageOf(error)) };
  }
}

export function encodeReply(reply: unknown, bodyBytes: number): Answer {
  try {
    const encoded = encode(reply, 'reply');
    if (encoded.length <= bodyBytes) return encoded;
    const reason = `its reply of ${encoded.length} bytes is over limits.bodyBytes of ${bodyBytes}`;
    return { reason, retryable: false, expose: true };
  } catch (error) {
    return refusalOf(error);
  }
}
