import { createPublicKey, createSecretKey, type KeyObject } from 'node:crypto';
import type { JWTPayload, JWTVerifyGetKey } from 'jose';
import type { Credentials, Rejection } from 'reflexmq/reflex';
import type { Memory } from './memory.js';
import type { Options } from './options.js';

type Settings = NonNullable<Options['jwt']>;

/** Under a hook's time limit, so that the log names the JWKS as the cause. */
const JWKS_TIMEOUT_MS = 3000;
/** What a key set throws because of the token. Anything else is a fault of the set. */
const TOKEN_FAULTS = ['ERR_JWKS_NO_MATCHING_KEY', 'ERR_JWKS_MULTIPLE_MATCHING_KEYS', 'ERR_JOSE_NOT_SUPPORTED'];

class KeysUnavailable extends Error {}

/** Returns the function that verifies a token. It throws only when it cannot tell, as when the JWKS is unreachable. */
export async function createVerifier(
  settings: Settings,
  memory: Memory,
): Promise<(token: string) => Promise<Credentials | Rejection>> {
  const { errors, jwtVerify } = await import('jose');
  const { secret, publicKey, jwksUrl, issuer, audience } = settings;
  if ([secret, publicKey, jwksUrl].filter(Boolean).length !== 1)
    throw new Error('"jwt" takes exactly one of secret, publicKey and jwksUrl');
  // A provider's keys also sign the tokens of all its other customers.
  if (jwksUrl !== undefined && audience === undefined) throw new Error('"jwt" with a jwksUrl needs an audience');
  const fixed = fixedKey(settings);
  const key = fixed === undefined ? await remoteKeys(jwksUrl!, memory) : () => fixed;

  return async (token) => {
    try {
      const { payload } = await jwtVerify(token, key, { issuer, audience, requiredClaims: ['exp'] });
      return credentialsIn(payload, settings);
    } catch (error) {
      if (error instanceof KeysUnavailable) throw error;
      if (error instanceof errors.JWTExpired) return { reject: 'the token has expired' };
      const claim = error instanceof errors.JWTClaimValidationFailed && `: its "${error.claim}" is missing or wrong`;
      return { reject: `the token is not valid${claim || ''}` };
    }
  };
}

function credentialsIn(payload: JWTPayload, settings: Settings): Credentials | Rejection {
  const { userClaim, namespaceClaim, groupsClaim } = settings;
  const unfit = [userClaim, namespaceClaim].find((claim) => claim !== undefined && !isName(payload[claim]));
  if (unfit !== undefined) return { reject: `the token's "${unfit}" must have 1 to 256 characters, and no "*"` };
  return {
    user: payload[userClaim] as string,
    namespace: namespaceClaim && (payload[namespaceClaim] as string),
    claims: { ...payload, groups: [payload[groupsClaim] ?? []].flat() },
    expiresAt: payload.exp! * 1000,
  };
}

function isName(value: unknown): boolean {
  return typeof value === 'string' && /^[^*]{1,256}$/.test(value);
}

function fixedKey({ secret, publicKey }: Settings): KeyObject | undefined {
  if (secret !== undefined) return createSecretKey(Buffer.from(secret));
  try {
    return publicKey === undefined ? undefined : createPublicKey(publicKey);
  } catch {
    throw new Error('"jwt.publicKey" must be the text of a PEM key or certificate, with its line breaks');
  }
}

async function remoteKeys(url: string, memory: Memory): Promise<JWTVerifyGetKey> {
  const { createRemoteJWKSet } = await import('jose');
  if (memory.jwks?.url !== url)
    memory.jwks = { url, keys: createRemoteJWKSet(new URL(url), { timeoutDuration: JWKS_TIMEOUT_MS }) };
  const { keys } = memory.jwks;
  return async (header, token) => {
    try {
      return await keys(header, token);
    } catch (error) {
      const { code = '', message } = error as NodeJS.ErrnoException;
      if (TOKEN_FAULTS.includes(code)) throw error;
      throw new KeysUnavailable(`the JWKS at ${new URL(url).host} cannot be read: ${message}`);
    }
  };
}
