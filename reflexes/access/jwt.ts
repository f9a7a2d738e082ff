import { createPublicKey, createSecretKey } from 'node:crypto';
import type { JWTVerifyGetKey } from 'jose';
import type { Credentials, Rejection } from 'reflexmq/reflex';
import type { Options } from './options.js';

type Settings = NonNullable<Options['jwt']>;

/** Returns the function that verifies a token. It throws only when it cannot tell, as when the JWKS is unreachable. */
export async function createVerifier(settings: Settings): Promise<(token: string) => Promise<Credentials | Rejection>> {
  const { createRemoteJWKSet, errors, jwtVerify } = await import('jose');
  const { secret, publicKey, jwksUrl, issuer, audience, userClaim, namespaceClaim, groupsClaim } = settings;
  if ([secret, publicKey, jwksUrl].filter(Boolean).length !== 1)
    throw new Error('"jwt" takes exactly one of secret, publicKey and jwksUrl');
  // A provider's keys also sign the tokens of all its other customers.
  if (jwksUrl !== undefined && audience === undefined) throw new Error('"jwt" with a jwksUrl needs an audience');
  const fixed =
    secret !== undefined
      ? createSecretKey(Buffer.from(secret))
      : publicKey !== undefined
        ? createPublicKey(publicKey)
        : undefined;
  const key: JWTVerifyGetKey = fixed === undefined ? createRemoteJWKSet(new URL(jwksUrl!)) : () => fixed;

  return async (token) => {
    try {
      const { payload } = await jwtVerify(token, key, { issuer, audience, requiredClaims: ['exp'] });
      const user = payload[userClaim];
      const namespace = namespaceClaim === undefined ? '' : payload[namespaceClaim];
      if (typeof user !== 'string' || user === '') return { reject: `the token has no "${userClaim}" claim` };
      if (typeof namespace !== 'string' || (namespace === '' && namespaceClaim))
        return { reject: `the token has no "${namespaceClaim}" claim` };
      return {
        user,
        namespace,
        claims: { ...payload, groups: [payload[groupsClaim] ?? []].flat() },
        expiresAt: payload.exp! * 1000,
      };
    } catch (error) {
      const unreachable =
        !(error instanceof errors.JOSEError) ||
        ['ERR_JOSE_GENERIC', 'ERR_JWKS_TIMEOUT', 'ERR_JWKS_INVALID'].includes(error.code);
      if (fixed === undefined && unreachable) throw error;
      return { reject: error instanceof errors.JWTExpired ? 'the token has expired' : 'the token is not valid' };
    }
  };
}
