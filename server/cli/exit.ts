import { constants } from 'node:os';
import { type Failure, messageOf } from '../../sdk/protocol/errors.js';
import { toJson } from '../transport/json.js';
import { UsageError } from './command.js';
import { note, ReaderGone } from './output.js';
import { reasonText } from './words.js';

/** A call to a server has failed. */
export class CallFailed extends Error {
  constructor(readonly failure: Failure) {
    super(failure.message);
  }
}

export class Interrupted extends Error {
  constructor(readonly signal: 'SIGINT' | 'SIGTERM') {
    super(signal);
  }
}

const REFUSED = 6;
/** Any other code is a refusal, since a reflex may choose its own. */
const EXIT_CODES = new Map<string, number>([
  ...['INTERNAL', 'INVALID_CONFIG', 'PROTOCOL_ERROR', 'STORE_FAILED', 'REFLEX_FAILED'].map(
    (code) => [code, 1] as const,
  ),
  ['INVALID_ARGUMENT', 2],
  ...['DISCONNECTED', 'CLOSED', 'KICKED', 'REPLACED'].map((code) => [code, 3] as const),
  ['UNAUTHENTICATED', 4],
  ['FORBIDDEN', 4],
  ['NO_ADDRESSEE', 5],
  ['NOT_FOUND', 5],
  ['HANDLER_FAILED', 7],
  ['TIMEOUT', 8],
]);

/** Says why a command has failed, and resolves to its exit code. */
export async function report(error: unknown, json: boolean): Promise<number> {
  if (error instanceof ReaderGone) return 0;
  if (error instanceof Interrupted) return 128 + constants.signals[error.signal];
  if (!(error instanceof CallFailed)) {
    await note(`reflexmq: ${messageOf(error)}`);
    return error instanceof UsageError ? 2 : 1;
  }
  const { failure } = error;
  const hint = failure.code === 'UNAUTHENTICATED' ? ' (A token comes from REFLEXMQ_TOKEN or --token-file.)' : '';
  await note(json ? toJson({ error: failure }) : `reflexmq: ${reasonText(failure)}${hint}`);
  return EXIT_CODES.get(failure.code) ?? REFUSED;
}
