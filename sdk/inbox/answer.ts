import type { Span } from '../protocol/bytes.js';
import { encode } from '../protocol/encode.js';
import { messageOf } from '../protocol/errors.js';
import { MAX_CAUSES, MAX_ERROR_TEXT, type Refusal } from '../protocol/operations.js';
import type { ErrorInfo } from '../protocol/types.js';

/** How a handler ended, when there is more to say than that it succeeded. */
export type Answer = Span | Refusal;

type Thrown = Partial<
  Record<'code' | 'stack' | 'cause' | 'retryable' | 'retryAfterMs' | 'countsAsAttempt' | 'expose', unknown>
>;

const textOf = (value: unknown) =>
  typeof value === 'string' || typeof value === 'number' ? `${value}`.slice(0, MAX_ERROR_TEXT) : undefined;

/** What an error says of the next attempt. A value that makes no sense is left out, so that the failure still counts. */
export function retryOf(error: unknown): Refusal {
  const { retryable, retryAfterMs: ms, countsAsAttempt } = (error ?? {}) as Thrown;
  return {
    retryable: retryable !== false,
    ...(typeof ms === 'number' && ms < 2 ** 48 && { retryAfterMs: Math.max(ms, 0) }),
    ...(countsAsAttempt === false && { countsAsAttempt }),
  };
}

export function refusalOf(error: unknown): Refusal {
  try {
    const chain: ErrorInfo[] = [];
    for (let link = error; chain.length === 0 || (link && chain.length <= MAX_CAUSES);) {
      const { code, stack, cause } = (link ?? {}) as Thrown;
      chain.push({ message: textOf(messageOf(link))!, code: textOf(code), stack: textOf(stack) });
      link = cause;
    }
    const [{ message: reason, code, stack }, ...causes] = chain as [ErrorInfo];
    return { reason, code, stack, causes, ...retryOf(error), expose: (error as Thrown | null)?.expose === true };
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
