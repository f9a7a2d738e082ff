import { createPublicKey, createSecretKey, type KeyObject } from 'node:crypto';
import type { JWTPayload } from 'jose';
import type { Credentials, Logger, Rejection } from 'reflexmq/reflex';
import { type Claim, valueIn } from './claims.js';
import { KeysUnavailable, remoteKeys } from './jwks.js';
import type { Memory } from './memory.js';
import type { Options } from './options.js';

type Settings = NonNullable<Options['jwt']>;

const EXPIRED: Rejection = { reject: 'the token has expired' };
/** Only these are lists with spaces. In any other claim, "Former Admins" must not come to mean "Admins". */
const SCOPE_CLAIMS = ['scope', 'scp'];

/** Returns the function that verifies a token. It throws only when it cannot tell, as when the JWKS is unreachable. */
export async function createVerifier(
  settings: Settings,
  memory: Memory,
  log: Logger,
): Promise<(token: string) => Promise<Credentials | Rejection>> {
  const { errors, jwtVerify } = await import('jose');
  const { secret, publicKey, jwksUrl, jwksCacheMs, issuer, audience, audienceClaim, clockSkewMs } = settings;
  if ([secret, publicKey, jwksUrl].filter(Boolean).length !== 1)
    throw new Error('"jwt" takes exactly one of secret, publicKey and jwksUrl');
  // A provider's keys also sign the tokens of all its other customers.
  if (jwksUrl !== undefined && audience === undefined) throw new Error('"jwt" with a jwksUrl needs an audience');
  if (audienceClaim !== undefined && audience === undefined)
    throw new Error('"jwt" with an audienceClaim needs an audience');
  const fixed = fixedKey(settings);
  const key = fixed === undefined ? await remoteKeys(jwksUrl!, jwksCacheMs, memory, log) : () => fixed;
  const checks = { issuer, requiredClaims: ['exp'], clockTolerance: clockSkewMs / 1000 };

  return async (token) => {
    try {
      return credentialsIn((await jwtVerify(token, key, checks)).payload, settings);
    } catch (error) {
      if (error instanceof KeysUnavailable) throw error;
      if (error instanceof errors.JWTExpired) return EXPIRED;
      if (error instanceof errors.JWTClaimValidationFailed) return wrongClaim(error.claim);
      return { reject: 'the token is not valid' };
    }
  };
}

function credentialsIn(payload: JWTPayload, settings: Settings): Credentials | Rejection {
  const { audience, audienceClaim = 'aud', userClaim, namespaceClaim, groupsClaim } = settings;
  const expiresAt = payload.exp! * 1000;
  // The allowance for skew lets a token begin early, and never end late.
  if (expiresAt <= Date.now()) return EXPIRED;
  const audiences = listIn(payload, audienceClaim);
  if (audience !== undefined && ![audience].flat().some((one) => audiences.includes(one)))
    return wrongClaim(audienceClaim);
  const unfit = [userClaim, namespaceClaim].find((claim) => claim && nameIn(payload, claim) === undefined);
  if (unfit !== undefined)
    return { reject: `the token's "${labelOf(unfit)}" must have 1 to 256 characters, and no "*"` };
  return {
    user: nameIn(payload, userClaim),
    namespace: namespaceClaim && nameIn(payload, namespaceClaim),
    claims: { ...payload, groups: listIn(payload, groupsClaim) },
    expiresAt,
  };
}

function listIn(payload: JWTPayload, claim: Claim): unknown[] {
  const value = valueIn(payload, claim) ?? [];
  const isScope = typeof value === 'string' && SCOPE_CLAIMS.includes(labelOf(claim));
  return isScope ? value.split(' ') : [value].flat().map(wholeNumberAsText);
}

function nameIn(payload: JWTPayload, claim: Claim): string | undefined {
  const name = wholeNumberAsText(valueIn(payload, claim));
  return typeof name === 'string' && /^[^*]{1,256}$/.test(name) ? name : undefined;
}

/** A larger number has been rounded, and may be somebody else's. */
function wholeNumberAsText(value: unknown): unknown {
  return Number.isSafeInteger(value) ? String(value) : value;
}

function labelOf(claim: Claim): string {
  return [claim].flat().join('.');
}

function wrongClaim(claim: Claim): Rejection {
  return { reject: `the token is not valid: its "${labelOf(claim)}" is missing or wrong` };
}

function fixedKey({ secret, publicKey }: Settings): KeyObject | undefined {
  if (secret !== undefined) return createSecretKey(Buffer.from(secret));
  try {
    return publicKey === undefined ? undefined : createPublicKey(publicKey);
  } catch {
    throw new Error('"jwt.publicKey" must be the text of a PEM key or certificate, with its line breaks');
  }
}
