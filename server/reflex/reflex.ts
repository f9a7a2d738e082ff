import { within } from '../../sdk/base/time.js';
import { failure, type Failure, messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import { matchesText, patternsOverlap } from '../../sdk/protocol/profile.js';
import type { Logger } from '../base/log.js';
import type { ReflexEntry } from '../config/types.js';
import type { Hooks } from './api.js';
import type { Bundle } from './loader.js';

export const DEFAULT_HOOK_TIMEOUT_MS = 5000;
const LOG_INTERVAL_MS = 1000;

/** One version of one entry of reflexes.json. It is disposed when the last of those who hold it lets go. */
export class Reflex {
  readonly name: string;
  readonly timeoutMs: number;
  readonly abort = new AbortController();
  hooks: Hooks = {};
  readonly #events: string[];
  readonly #services: string[];
  #holders = 0;
  #disposal: Promise<void> | undefined;
  #loggedAt = -Infinity;
  #unlogged = 0;

  constructor(
    readonly entry: ReflexEntry,
    readonly bundle: Bundle,
    readonly log: Logger,
  ) {
    this.name = entry.name ?? entry.use;
    this.#events = [entry.match?.event ?? '*'].flat();
    this.#services = [entry.match?.service ?? '*'].flat();
    this.timeoutMs = entry.timeoutMs ?? DEFAULT_HOOK_TIMEOUT_MS;
  }

  matchesEvent(event: string): boolean {
    return this.#events.some((pattern) => matchesText(pattern, event));
  }

  matchesService(name: string | undefined): boolean {
    return this.#services.some((pattern) => matchesText(pattern, name ?? ''));
  }

  /** Whether some service could match both the entry and a profile's name, which may be a pattern. */
  couldMatchService(pattern: string): boolean {
    return this.#services.some((own) => patternsOverlap(own, pattern));
  }

  hold(): void {
    this.#holders++;
  }

  release(): void {
    if (--this.#holders === 0) void this.dispose();
  }

  dispose(): Promise<void> {
    return (this.#disposal ??= (async () => {
      this.abort.abort(new ReflexError('CLOSED', `the reflex "${this.name}" has been retired`));
      const disposing = (async () => this.hooks.dispose?.())().catch(
        (error: unknown) => void this.failed('dispose', error),
      );
      if (!(await within(this.timeoutMs, disposing))) this.failed('dispose', this.timedOut());
    })());
  }

  timedOut(): Error {
    return new Error(`it did not finish within its timeoutMs of ${this.timeoutMs}`);
  }

  /** Logs a hook's failure, at most once a second, and words the refusal. The cause stays out: it may hold secrets. */
  failed(hook: string, error: unknown): Failure {
    const time = performance.now();
    if (time - this.#loggedAt < LOG_INTERVAL_MS) {
      this.#unlogged++;
    } else {
      const at = this.bundle.locate(error) ?? this.bundle.file;
      this.log.error(
        { hook, at, reason: messageOf(error), alsoFailed: this.#unlogged || undefined },
        'a reflex failed',
      );
      [this.#loggedAt, this.#unlogged] = [time, 0];
    }
    return failure('REFLEX_FAILED', `the reflex "${this.name}" failed in ${hook}. The server's log has the cause.`);
  }
}
