import { setTimeout as sleep } from 'node:timers/promises';
import type { createRemoteJWKSet, JWTVerifyGetKey } from 'jose';
import type { Logger } from 'reflexmq/reflex';

/** Together these are under a hook's time limit, so that the log names the JWKS as the cause. */
const FETCH_MS = 3000;
const FETCH_GAP_MS = 1000;
/** How long keys that are due to be fetched again serve while that fails. */
const OUTAGE_MS = 24 * 60 * 60_000;
/** What a key set throws because of the token. Anything else is a fault of the set. */
const TOKEN_FAULTS = ['ERR_JWKS_NO_MATCHING_KEY', 'ERR_JWKS_MULTIPLE_MATCHING_KEYS', 'ERR_JOSE_NOT_SUPPORTED'];

export class KeysUnavailable extends Error {}

/** Plain data, because it outlives this version of the code. Times are those of `performance.now()`. */
export interface KeyCache {
  url: string;
  keys: ReturnType<typeof createRemoteJWKSet>;
  triedAt: number;
  fetchedAt: number;
  failing: boolean;
  /** The fetch that has not yet begun. It resolves to why it failed, if it did. */
  next?: Promise<string | undefined>;
}

/** Finds a token's key among a provider's, also just after a rotation and during an outage. */
export async function remoteKeys(
  url: string,
  cacheMs: number,
  memory: { jwks?: KeyCache },
  log: Logger,
): Promise<JWTVerifyGetKey> {
  const { createRemoteJWKSet, errors } = await import('jose');
  if (memory.jwks?.url !== url) {
    const onlyWhenTold = { cacheMaxAge: Infinity, cooldownDuration: Infinity };
    const keys = createRemoteJWKSet(new URL(url), { ...onlyWhenTold, timeoutDuration: FETCH_MS });
    memory.jwks = { url, keys, triedAt: -Infinity, fetchedAt: -Infinity, failing: false };
  }
  const cache = memory.jwks;
  const unavailable = (why: string) => new KeysUnavailable(`the JWKS at ${new URL(url).host} cannot be read: ${why}`);
  const fetchSoon = () => (cache.next ??= fetchInTurn(cache, log));

  const keyFor: JWTVerifyGetKey = async (header, token) => {
    const overdueMs = performance.now() - cache.fetchedAt - cacheMs;
    const fetching = overdueMs > 0 ? fetchSoon() : undefined;
    if (overdueMs < OUTAGE_MS) {
      // Once the provider is known to be down, nobody whose key is here waits for it.
      if (!cache.failing) await fetching;
      try {
        return await cache.keys(header, token);
      } catch (error) {
        if (!(error instanceof errors.JWKSNoMatchingKey)) throw error;
      }
    }
    const problem = await (fetching ?? fetchSoon());
    if (problem !== undefined) throw new Error(problem);
    return cache.keys(header, token);
  };

  return async (header, token) => {
    try {
      return await keyFor(header, token);
    } catch (error) {
      const { code = '', message } = error as NodeJS.ErrnoException;
      throw TOKEN_FAULTS.includes(code) ? error : unavailable(message);
    }
  };
}

/** Waits for its turn, since anybody can cause a fetch by making up a key's id. */
async function fetchInTurn(cache: KeyCache, log: Logger): Promise<string | undefined> {
  // A reload cuts the wait short, and the next version still needs this fetch.
  await sleep(Math.max(0, cache.triedAt + FETCH_GAP_MS - performance.now())).catch(() => {});
  cache.next = undefined;
  cache.triedAt = performance.now();
  try {
    await cache.keys.reload();
    cache.fetchedAt = performance.now();
    cache.failing = false;
    return undefined;
  } catch (error) {
    const { message: reason } = error as Error;
    if (!cache.failing) log.warn({ host: new URL(cache.url).host, reason }, 'the JWKS cannot be read');
    cache.failing = true;
    return reason;
  }
}
