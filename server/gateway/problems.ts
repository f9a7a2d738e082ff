import type { IncomingMessage } from 'node:http';
import { type errorCodes, type Failure, type FailureDetails, ReflexError } from '../../sdk/protocol/errors.js';

/** A refusal for which HTTP has a status of its own. */
export class HttpError extends ReflexError {
  constructor(
    readonly status: number,
    code: keyof typeof errorCodes,
    message: string,
    details?: FailureDetails,
  ) {
    super(code, message, details);
  }
}

export const malformed = (message: string): HttpError => new HttpError(400, 'INVALID_BODY', message);
export const unsupported = (message: string): HttpError => new HttpError(415, 'INVALID_BODY', message);

const statuses: Record<keyof typeof errorCodes, number> = {
  INVALID_ARGUMENT: 400,
  PROTOCOL_ERROR: 400,
  UNAUTHENTICATED: 401,
  FORBIDDEN: 403,
  KICKED: 403,
  NOT_FOUND: 404,
  CLEARED: 410,
  SESSION_LOST: 410,
  TOO_LARGE: 413,
  INVALID_BODY: 422,
  REJECTED: 422,
  CAPACITY_EXCEEDED: 429,
  ABORTED: 500,
  DAMAGED: 500,
  MISSED: 500,
  HANDLER_FAILED: 500,
  INTERNAL: 500,
  INVALID_CONFIG: 500,
  NOT_DIRECT: 500,
  OUTBOX_FAILED: 500,
  REFLEX_FAILED: 500,
  CLOSED: 503,
  DISCONNECTED: 503,
  NO_ADDRESSEE: 503,
  NOT_NEEDED: 503,
  REPLACED: 503,
  STORE_FAILED: 503,
  TIMEOUT: 504,
};

/** A code that a reflex made up is a rejection like any other. */
export function statusOf({ code }: Failure): number {
  return Object.hasOwn(statuses, code) ? statuses[code as keyof typeof statuses] : statuses.REJECTED;
}

/** For a 401. Many clients send a password only once they are asked for Basic, and some read only the first challenge. */
export function challengesFor({ headers }: IncomingMessage): string[] {
  // A browser would put its own login dialog over the page that has called.
  const fromPage = headers.origin !== undefined || (headers['sec-fetch-site'] ?? 'none') !== 'none';
  const triedToken = /^Bearer /i.test(headers.authorization ?? '');
  return fromPage || triedToken ? ['Bearer'] : ['Basic realm="ReflexMQ", charset="UTF-8"', 'Bearer'];
}
