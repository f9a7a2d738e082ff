import type { Credentials, Logger, Peer, Rejection } from 'reflexmq/reflex';
import { createVerifier } from './jwt.js';
import type { Memory } from './memory.js';
import type { Options } from './options.js';
import { ADDRESS_FACTOR, Passwords, WRONG } from './passwords.js';
import { Throttle } from './throttle.js';

export async function createLogin(
  options: Options,
  memory: Memory,
  log: Logger,
): Promise<(peer: Peer) => Promise<Credentials | Rejection>> {
  const { anonymous, failedLogins } = options;
  const users = new Map(Object.entries(options.users));
  // In a rule's "{user}" a "*" would be a wildcard, and a ":" ends the name in a login.
  const unfit = [...users.keys(), anonymous ?? []].flat().find((user) => !/^[^*:]{1,256}$/.test(user));
  if (unfit !== undefined) throw new Error(`the user name "${unfit}" must have 1 to 256 characters, and no "*" or ":"`);
  const owners = ownersOfTokens(options, memory);
  const verifyJwt = options.jwt && (await createVerifier(options.jwt, memory, log));
  const throttle = new Throttle(memory.failures, options.throttleMs);
  const passwords = new Passwords(memory, throttle, failedLogins);

  const credentialsOf = (user: string): Credentials => {
    const { namespace, groups = [] } = users.get(user) ?? {};
    return { user, namespace, claims: { groups } };
  };

  return async (peer) => {
    const token = peer.token ?? basicLoginOf(peer);
    if (!token) return anonymous === undefined ? { reject: 'this server needs a token' } : credentialsOf(anonymous);
    const owner = owners.get(memory.digest(token));
    if (owner !== undefined) return credentialsOf(owner);
    const colon = token.indexOf(':');
    if (colon > 0) {
      const user = token.slice(0, colon);
      const refusal = await passwords.refusal(peer, user, token.slice(colon + 1), users.get(user)?.password);
      return refusal ?? credentialsOf(user);
    }

    // A good token is never held up: it cannot be guessed, and its holder may share an address with a bad one's.
    const verdict = verifyJwt === undefined ? WRONG : await verifyJwt(token);
    if (!('reject' in verdict)) return verdict;
    const key = `tokens from ${peer.address}`;
    const throttled = throttle.refusal(key, failedLogins * ADDRESS_FACTOR);
    if (throttled === undefined) throttle.count(key);
    return throttled ?? verdict;
  };
}

function basicLoginOf({ headers }: Peer): string | undefined {
  const encoded = /^Basic +(.+)$/i.exec(headers.authorization ?? '')?.[1];
  return encoded && Buffer.from(encoded, 'base64').toString();
}

/** By digest, so that the time of a look-up says nothing about a token. */
function ownersOfTokens({ users }: Options, { digest }: Memory): Map<string, string> {
  const owners = new Map<string, string>();
  for (const [user, { tokens = [] }] of Object.entries(users)) {
    for (const token of tokens) {
      const other = owners.get(digest(token)) ?? user;
      if (other !== user) throw new Error(`"${user}" and "${other}" have the same token`);
      owners.set(digest(token), user);
    }
  }
  return owners;
}
