/** Every error code, with whether trying the same call again later can succeed. */
export const errorCodes = {
  ABORTED: false,
  CAPACITY_EXCEEDED: true,
  CLEARED: false,
  CLOSED: false,
  DAMAGED: false,
  DISCONNECTED: true,
  FORBIDDEN: false,
  HANDLER_FAILED: false,
  INTERNAL: true,
  INVALID_ARGUMENT: false,
  INVALID_BODY: false,
  INVALID_CONFIG: false,
  KICKED: false,
  MISSED: false,
  NO_ADDRESSEE: true,
  NOT_DIRECT: false,
  NOT_FOUND: false,
  NOT_NEEDED: true,
  OUTBOX_FAILED: false,
  PROTOCOL_ERROR: false,
  REFLEX_FAILED: true,
  REJECTED: false,
  REPLACED: false,
  SESSION_LOST: false,
  STORE_FAILED: true,
  TIMEOUT: true,
  TOO_LARGE: false,
  UNAUTHENTICATED: false,
} as const;

/** One of the codes above, or one that a reflex chose for its refusal. */
export type ErrorCode = keyof typeof errorCodes | (string & {});

/** An error as plain data, as it travels and is stored. */
export interface Failure {
  code: ErrorCode;
  message: string;
  retryable: boolean;
  /** `'refused'`: it did not take effect. `'unknown'`: it may have. */
  outcome: 'refused' | 'unknown';
  retryAfterMs?: number;
  /** With HANDLER_FAILED: the `code` of what the handler threw, if that is exposed. */
  handlerCode?: string;
  /** Any sender may see its text, also when a handler throws it on. */
  expose?: boolean;
}

export type FailureDetails = Partial<Omit<Failure, 'code' | 'message'>>;

/** Refusals can come once per message, where capturing a stack would cost more than all of the routing. */
export function failure(code: ErrorCode, message: string, details?: FailureDetails): Failure {
  const retryable = details?.retryable ?? (errorCodes as Record<string, boolean>)[code] === true;
  const result: Failure = { code, message, retryable, outcome: details?.outcome ?? 'refused' };
  if (details?.retryAfterMs !== undefined) result.retryAfterMs = details.retryAfterMs;
  if (details?.handlerCode !== undefined) result.handlerCode = details.handlerCode;
  if (details?.expose) result.expose = true;
  return result;
}

export class ReflexError extends Error implements Failure {
  override readonly name = 'ReflexError';
  declare readonly code: ErrorCode;
  declare readonly retryable: boolean;
  declare readonly outcome: Failure['outcome'];
  declare readonly retryAfterMs?: number;
  declare readonly handlerCode?: string;
  declare readonly expose?: boolean;

  constructor(code: ErrorCode, message: string, details?: FailureDetails & ErrorOptions) {
    super(message, details);
    Object.assign(this, failure(code, message, details));
  }

  static from(cause: Failure): ReflexError {
    return new ReflexError(cause.code, cause.message, cause);
  }
}

/** The text of whatever was thrown. */
export function messageOf(thrown: unknown): string {
  if (typeof thrown === 'string') return thrown;
  try {
    const { message } = thrown as { message?: unknown };
    if (typeof message === 'string') return message;
  } catch {
    // It is null, or its getter throws.
  }
  return `a thrown ${typeof thrown} that is not an Error`;
}

/** A `ReflexError` keeps its code; anything else becomes `otherwise`. */
export function toFailure(thrown: unknown, otherwise: ErrorCode = 'INTERNAL'): Failure {
  if (thrown instanceof ReflexError) return failure(thrown.code, thrown.message, thrown);
  return failure(otherwise, messageOf(thrown), { outcome: 'unknown' });
}
