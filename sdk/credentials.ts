import { MAX_TIMER_MS } from './base/time.js';
import type { ClientSettings } from './options.js';
import { messageOf, ReflexError } from './protocol/errors.js';
import type { Session } from './session.js';

type Token = ClientSettings['token'];

const TOKEN_TIMEOUT_MS = 10_000;

/** A function that never answers must not stop the reconnecting. Its timer does not keep a process alive. */
function tooLate(): Promise<never> {
  return new Promise((_resolve, reject) => {
    const fail = () => reject(new Error(`it gave no answer within ${TOKEN_TIMEOUT_MS} ms`));
    AbortSignal.timeout(TOKEN_TIMEOUT_MS).addEventListener('abort', fail);
  });
}

export async function fetchToken(token: Token): Promise<string | undefined> {
  try {
    return typeof token === 'function' ? await Promise.race([token(), tooLate()]) : token;
  } catch (cause) {
    throw new ReflexError('UNAUTHENTICATED', `the token function failed: ${messageOf(cause)}`, {
      retryable: true,
      cause,
    });
  }
}

/** Renews a session's token in place, when half of its time is left. Returns how to stop. */
export function keepRenewing(session: Session, token: Token, onError: (error: unknown) => void): () => void {
  let timer: ReturnType<typeof setTimeout> | undefined;
  const schedule = (expiresInMs: number | undefined) => {
    if (expiresInMs === undefined || typeof token !== 'function' || session.ended !== undefined) return;
    const waitMs = Math.min(Math.max(expiresInMs / 2, 100), MAX_TIMER_MS);
    timer = setTimeout(() => void renew(expiresInMs - waitMs), waitMs);
  };
  const renew = async (leftMs: number) => {
    try {
      schedule((await session.call('renew', { token: (await fetchToken(token))! })).expiresInMs);
    } catch (error) {
      if (session.ended === undefined) onError(error);
      schedule(leftMs);
    }
  };
  schedule(session.welcome.expiresInMs);
  return () => clearTimeout(timer);
}
