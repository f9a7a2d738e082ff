import { createHmac, randomBytes } from 'node:crypto';
import { checkPassword, type Credentials, type Peer, type Rejection } from 'reflexmq/reflex';
import { createVerifier } from './jwt.js';
import type { Options } from './options.js';
import { Throttle } from './throttle.js';

/** What outlives a reload, so that one neither forgives failures nor hashes every connection's password again. */
interface Memory {
  pepper: Buffer;
  failures: Throttle['failures'];
  /** Passwords that are being checked or were right, by a keyed digest. */
  checks: Map<string, Promise<boolean>>;
  /** Hashes run one at a time, since the store's commits need the same threads. */
  hashing: Promise<unknown>;
  queued: number;
}

/** One address may stand for many users, so it gets this many times the failures of one user from it. */
const ADDRESS_FACTOR = 10;
const MAX_QUEUED_HASHES = 24;
const WRONG: Rejection = { reject: 'the user name, password or token is wrong' };

export async function createLogin(
  options: Options,
  state: { memory?: Memory },
): Promise<(peer: Peer) => Promise<Credentials | Rejection>> {
  const memory = (state.memory ??= {
    pepper: randomBytes(32),
    failures: new Map(),
    checks: new Map(),
    hashing: Promise.resolve(),
    queued: 0,
  });
  const digest = (...parts: unknown[]) =>
    createHmac('sha256', memory.pepper).update(JSON.stringify(parts)).digest('base64');
  const users = new Map(Object.entries(options.users));
  const tokens = new Map<string, string>();
  for (const [user, { tokens: own = [] }] of users) {
    for (const token of own) {
      if (tokens.has(digest(token)))
        throw new Error(`"${user}" and "${tokens.get(digest(token))}" have the same token`);
      tokens.set(digest(token), user);
    }
  }
  const verifyJwt = options.jwt && (await createVerifier(options.jwt));
  const throttle = new Throttle(memory.failures, options.throttleMs);

  const credentialsOf = (user: string): Credentials => {
    const { namespace, groups = [] } = users.get(user) ?? {};
    return { user, namespace, claims: { groups } };
  };

  async function byPassword(address: string, user: string, password: string): Promise<Credentials | Rejection> {
    const hash = users.get(user)?.password;
    const key = digest(user, password, hash);
    const userKey = digest(address, user);
    let check = memory.checks.get(key);
    const addressWaitMs = check === undefined ? throttle.waitMs(address, options.failedLogins * ADDRESS_FACTOR) : 0;
    const waitMs = Math.max(throttle.waitMs(userKey, options.failedLogins), addressWaitMs);
    if (waitMs > 0) return throttled(waitMs);
    if (check === undefined) {
      if (memory.queued >= MAX_QUEUED_HASHES) return { reject: 'too many logins are under way', retryAfterMs: 1000 };
      check = hashInTurn(key, [userKey, address], password, hash);
    }
    return (await check) ? credentialsOf(user) : WRONG;
  }

  /** Counts as a failure until it proves right, or a burst of guesses would all get in under the limit. */
  function hashInTurn(key: string, keys: string[], password: string, hash: string | undefined): Promise<boolean> {
    for (const one of keys) throttle.count(one, 1);
    memory.queued++;
    const check = memory.hashing.then(() => checkPassword(password, hash));
    const settle = (right: boolean) => {
      memory.queued--;
      if (right) for (const one of keys) throttle.count(one, -1);
      else memory.checks.delete(key);
    };
    memory.hashing = check.then(settle, () => settle(false));
    memory.checks.set(key, check);
    return check;
  }

  return async ({ token: given, headers, address }) => {
    const basic = /^Basic +(.+)$/i.exec(headers.authorization ?? '')?.[1];
    const token = given ?? (basic && Buffer.from(basic, 'base64').toString());
    if (!token)
      return options.anonymous === undefined
        ? { reject: 'this server needs a token' }
        : credentialsOf(options.anonymous);
    const owner = tokens.get(digest(token));
    if (owner !== undefined) return credentialsOf(owner);
    const colon = token.indexOf(':');
    if (colon > 0) return byPassword(address, token.slice(0, colon), token.slice(colon + 1));

    // A good token is never held up: it cannot be guessed, and its holder may share an address with a bad one's.
    const verdict = verifyJwt === undefined ? WRONG : await verifyJwt(token);
    if (!('reject' in verdict))
      return verdict.user!.includes('*') ? { reject: 'a user name cannot hold "*"' } : verdict;
    const waitMs = throttle.waitMs(address, options.failedLogins * ADDRESS_FACTOR);
    throttle.count(address, 1);
    return waitMs > 0 ? throttled(waitMs) : verdict;
  };
}

function throttled(retryAfterMs: number): Rejection {
  return { reject: 'too many logins have failed', retryAfterMs };
}
