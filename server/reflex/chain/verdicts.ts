import type { Decision } from '../../../sdk/protocol/admin.js';
import type { Span } from '../../../sdk/protocol/bytes.js';
import { encode } from '../../../sdk/protocol/encode.js';
import { failure, type Failure } from '../../../sdk/protocol/errors.js';
import type { Limits } from '../../config/limits.js';
import * as is from '../../operations/shapes.js';
import type { CopyChange, Credentials, MessageChange, Rejection } from '../api.js';
import type { ForwardEntry } from '../types.js';

const copyFields = { body: true, headers: is.extraFields.headers };
const { to, event, copies, priority } = is.routeFields;
const { delayMs, orderKey, sticky } = is.extraFields;
const label = 'what it returned is no verdict';

const checkRejection = is.shape<Rejection>(
  is.record(
    {
      reject: { type: 'string' },
      code: { type: 'string', pattern: '^[A-Z][A-Z0-9_]{0,63}$' },
      retryAfterMs: is.duration(),
    },
    ['reject'],
  ),
  label,
);
const checkCredentialFields = is.shape<Credentials>(
  is.record({ user: is.name, namespace: is.text(256), claims: { type: 'object' }, expiresAt: { type: 'number' } }),
  label,
);
const checkAllow = is.shape<{ allow: true }>(is.record({ allow: { const: true } }, ['allow']), label);
export const checkCopyChange = is.shape<{ change: CopyChange }>(
  is.record({ change: is.record(copyFields) }, ['change']),
  label,
);
const change = is.record({
  ...copyFields,
  to,
  event,
  copies,
  priority,
  delayMs,
  orderKey,
  sticky,
  ttlMs: is.duration(1),
});
const entry = is.record({ ...change.properties, required: is.flag, answers: is.flag });
export const checkMessageVerdict = is.shape<{ change: MessageChange } | { forward: ForwardEntry[] }>(
  {
    ...is.record({ change, forward: { type: 'array', items: entry, minItems: 1, maxItems: 64 } }),
    minProperties: 1,
    maxProperties: 1,
  },
  label,
);

/** As much of a change as concerns a publication. Throws for one that would take it out of its room. */
export function withinRoom(verdict: ReturnType<typeof checkMessageVerdict>): MessageChange {
  if (!('change' in verdict) || verdict.change.to !== undefined)
    throw new Error('a publication cannot be forwarded or readdressed. Give the entry a "match" with "service".');
  const { event, headers, body } = verdict.change;
  return 'body' in verdict.change ? { event, headers, body } : { event, headers };
}

/** Every field is optional, so an `Error` that is returned and not thrown would pass for anonymous credentials. */
export function checkCredentials(result: unknown): Credentials {
  if (Object.prototype.toString.call(result) !== '[object Object]') throw new Error(`${label}: it is no plain object`);
  return checkCredentialFields(result);
}

/** Throws unless it is `{ allow: true }`. Each send may bring one, so the schema is asked only about what is in doubt. */
export function requireAllow(result: unknown): void {
  if ((result as { allow?: unknown }).allow !== true || Object.keys(result as object).length !== 1) checkAllow(result);
}

/** The refusal in a hook's result, if it is a `{ reject }`. */
export function rejectionIn(result: unknown, defaultCode: string): Failure | undefined {
  if (typeof result === 'object' && result !== null && !('reject' in result)) return undefined;
  return requireRejection(result, defaultCode);
}

export function requireRejection(result: unknown, defaultCode: string): Failure {
  if (typeof result === 'boolean')
    throw new Error(`${label}: return nothing to pass and { reject: 'why' } to refuse, not ${result}`);
  const { reject, code = defaultCode, retryAfterMs } = checkRejection(result);
  // These two tell the SDK to stop for good or to move on, which is the server's to say.
  if (code === 'REPLACED' || code === 'NOT_NEEDED') throw new Error(`the code ${code} is reserved`);
  return failure(
    code,
    reject.slice(0, 2000),
    retryAfterMs === undefined ? undefined : { retryAfterMs, retryable: true },
  );
}

/** Words a valid verdict that is no rejection, for a trace or a shadow's sample. */
export function decisionIn(verdict: object): [Decision, string?] {
  if ('change' in verdict) return ['changed', Object.keys(verdict.change as object).join(', ')];
  if ('forward' in verdict) return ['forwarded', `as ${(verdict.forward as unknown[]).length} messages`];
  return ['allowed'];
}

/** The body of a `{ change }`. */
export function encodeBody(body: unknown, { bodyBytes }: Limits): Span {
  const encoded = encode(body);
  if (encoded.length <= bodyBytes) return encoded;
  throw new Error(`it made a body of ${encoded.length} bytes, which is over limits.bodyBytes of ${bodyBytes}`);
}
