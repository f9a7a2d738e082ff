import { createHmac, randomBytes } from 'node:crypto';
import type { Rejection } from 'reflexmq/reflex';
import type { KeyCache } from './jwks.js';
import type { Failures } from './throttle.js';

/** What outlives a reload, so that one forgives no failure, hashes no password again and fetches no keys. */
export interface Memory {
  /** Keyed, so that what is remembered gives no secret away. */
  digest(this: void, ...parts: unknown[]): string;
  failures: Failures;
  /** By digest, the passwords that are being checked or were right. Each resolves to its refusal, if any. */
  checks: Map<string, Promise<Rejection | undefined>>;
  /** The digest that each open connection logged in with. A connection is known by its own `headers` object. */
  proven: WeakMap<object, string>;
  /** Hashes run one at a time, since the store's commits need the same threads. */
  hashing: Promise<unknown>;
  queued: number;
  jwks?: KeyCache;
}

export function createMemory(): Memory {
  const pepper = randomBytes(32);
  return {
    digest: (...parts) => createHmac('sha256', pepper).update(JSON.stringify(parts)).digest('base64'),
    failures: new Map(),
    checks: new Map(),
    proven: new WeakMap(),
    hashing: Promise.resolve(),
    queued: 0,
  };
}
