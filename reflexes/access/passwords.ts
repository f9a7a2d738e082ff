import { checkPassword, type Peer, type Rejection } from 'reflexmq/reflex';
import type { Memory } from './memory.js';
import type { Throttle } from './throttle.js';

/** One address may stand for many users, so it gets this many times the failures of one user from it. */
export const ADDRESS_FACTOR = 10;
export const WRONG: Rejection = { reject: 'the user name, password or token is wrong' };
const BUSY: Rejection = { reject: 'too many logins are under way', retryAfterMs: 1000 };
const MAX_QUEUED_HASHES = 256;
/** Under a hook's time limit. The hash keeps its turn, so the client's next try finds it done or nearer. */
const PATIENCE_MS = 3000;

/** Checks passwords, hashing each right one once and only so many wrong ones. */
export class Passwords {
  constructor(
    readonly memory: Memory,
    readonly throttle: Throttle,
    readonly failedLogins: number,
  ) {}

  async refusal(peer: Peer, user: string, password: string, hash?: string): Promise<Rejection | undefined> {
    const { memory, throttle, failedLogins } = this;
    const { address, headers } = peer;
    const guess = memory.digest(user, password, hash);
    // A reload asks about open connections again, and must not close them for a neighbour's guesses.
    if (memory.proven.get(headers) === guess) return undefined;

    const [userKey, repeatKey] = [memory.digest(address, user), memory.digest(address, user, guess)];
    const throttled = throttle.refusal(userKey, failedLogins, guess) ?? throttle.refusal(repeatKey, failedLogins);
    if (throttled !== undefined) return throttled;
    // Before any other answer: a right password that is remembered passes at once, so every refusal tells something.
    throttle.count(userKey, guess);

    const refusal = await patiently(memory.checks.get(guess) ?? this.#hashInTurn(address, guess, password, hash));
    if (refusal?.reject === WRONG.reject) throttle.count(repeatKey);
    if (refusal !== undefined) return refusal;
    throttle.forgive(userKey, guess);
    memory.proven.set(headers, guess);
    return undefined;
  }

  #hashInTurn(address: string, guess: string, password: string, hash?: string): Promise<Rejection | undefined> {
    const { memory, throttle, failedLogins } = this;
    if (memory.queued >= MAX_QUEUED_HASHES) return Promise.resolve(BUSY);
    memory.queued++;
    // The address is judged when its turn comes, so that logins that merely wait are not taken for failures.
    const check = memory.hashing.then(async () => {
      const throttled = throttle.refusal(address, failedLogins * ADDRESS_FACTOR);
      if (throttled !== undefined) return throttled;
      if (await checkPassword(password, hash)) return undefined;
      throttle.count(address, guess);
      return WRONG;
    });
    const settle = (refusal: unknown) => {
      memory.queued--;
      if (refusal !== undefined) memory.checks.delete(guess);
    };
    memory.hashing = check.then(settle, settle);
    memory.checks.set(guess, check);
    return check;
  }
}

function patiently(check: Promise<Rejection | undefined>): Promise<Rejection | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => resolve(BUSY), PATIENCE_MS);
    void check.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
