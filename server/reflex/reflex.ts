import { Deadlines } from '../../sdk/base/deadlines.js';
import type { ReflexStatus } from '../../sdk/protocol/admin.js';
import { failure, type Failure, messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import { matchesText, patternsOverlap } from '../../sdk/protocol/profile.js';
import { unlimitedAbort } from '../base/abort.js';
import { digest } from '../base/digest.js';
import type { Logger } from '../base/log.js';
import { matchesAny, patternsOf } from '../config/match.js';
import type { ReflexEntry } from '../config/types.js';
import type { RoomRules } from '../core/model/policy.js';
import type { Route } from '../core/model/route.js';
import type { Hooks, LocalService, Peer } from './api.js';
import { hookNames } from './hook-names.js';
import type { ReflexStats } from './stats.js';
import type { Bundle } from './loader.js';
import type { Cause } from './rests.js';
import { runTime } from './run-time.js';
import { Sandbox } from './sandbox.js';
import { Shadow } from './shadow.js';
import type { ThreadPool } from './thread/pool.js';

const DEFAULT_HOOK_TIMEOUT_MS = 5000;
export const SETUP_TIMEOUT_MS = 10_000;
/** While it blocks, nobody is served, so this is shorter than the time a hook may spend waiting. */
const MAX_BLOCKING_MS = 1000;
const LOG_INTERVAL_MS = 1000;
const MAX_CAUSES = 5;

const tookTooLong = (limitMs: number) => new Error(`it did not finish within its timeoutMs of ${limitMs}`);

export function isThenable(result: unknown): result is PromiseLike<unknown> {
  return typeof (result as PromiseLike<unknown> | null | undefined)?.then === 'function';
}

/** One version of one entry of reflexes.json. It is disposed when the last of those who hold it lets go. */
export class Reflex {
  readonly name: string;
  readonly timeoutMs: number;
  readonly abort = unlimitedAbort();
  readonly sandbox: Sandbox;
  readonly shadow: Shadow | undefined;
  /** Resolves when it is swapped in, and never if it fails to load. */
  readonly live: Promise<void>;
  /** One for each call of `thread` in its `setup`. */
  readonly pools: ThreadPool[] = [];
  isSetUp = false;
  isLive = false;
  hooks: Hooks = {};
  service: LocalService | undefined;
  rooms: RoomRules[] = [];
  /** Of the async calls that are running. */
  readonly #timeouts = new Deadlines<() => void>((timeOut) => timeOut(), runTime);
  #goLive!: () => void;
  /** Listed once, where `matchesAny` would list them for each message. */
  readonly #events: string[];
  readonly #services: string[];
  /** It holds itself until it is live, since recovery calls its codec before any chain has it. */
  #holders = 1;
  #disposal: Promise<void> | undefined;
  #loggedAt = -Infinity;
  #loggedPlace = '';
  #unlogged = 0;

  constructor(
    readonly entry: ReflexEntry,
    readonly bundle: Bundle,
    readonly log: Logger,
    readonly stats: ReflexStats,
    readonly onDisposed: (reflex: Reflex) => void,
  ) {
    this.name = entry.name ?? entry.use;
    this.#events = patternsOf(entry.match?.event);
    this.#services = patternsOf(entry.match?.service);
    this.timeoutMs = entry.timeoutMs ?? DEFAULT_HOOK_TIMEOUT_MS;
    this.sandbox = new Sandbox(SETUP_TIMEOUT_MS, (error) => this.reportUncaught(error));
    this.shadow = entry.shadow ? new Shadow(this) : undefined;
    this.live = new Promise((resolve) => (this.#goLive = resolve));
  }

  /** Its own code, and that of its threads. */
  get bundles(): Bundle[] {
    return [this.bundle, ...this.pools.flatMap(({ bundle }) => bundle ?? [])];
  }

  /** Follows a chain's `hold`. */
  goLive(): void {
    if (this.isLive) return;
    this.sandbox.limitMs = Math.min(this.timeoutMs, MAX_BLOCKING_MS);
    this.isLive = true;
    this.#goLive();
    this.release();
  }

  /** Comes before each call of a hook or handler, and `sandbox.leave` after it. */
  enter(cause: Cause): void {
    this.stats.calls++;
    this.sandbox.enter(cause);
  }

  /** Both of those, where it is no burden that the call is async. */
  async call<T>(cause: Cause, call: () => T): Promise<Awaited<T>> {
    try {
      this.enter(cause);
      const result = call();
      this.sandbox.leave(cause);
      return await result;
    } finally {
      this.sandbox.leave(cause);
    }
  }

  /** Settles as `pending` does, or rejects once the time is up. */
  inTime<T>(pending: PromiseLike<T>, limitMs = this.timeoutMs, late = tookTooLong): Promise<T> {
    return new Promise((resolve, reject) => {
      const deadline = this.#timeouts.add(runTime() + limitMs, () => reject(late(limitMs)));
      const settleBy =
        <Value>(settle: (value: Value) => void) =>
        (value: Value) => {
          this.#timeouts.cancel(deadline);
          settle(value);
        };
      Promise.resolve(pending).then(settleBy(resolve), settleBy(reject));
    });
  }

  /** Whether its entry matches the route's event and any room. What a reflex sends skips that reflex. */
  sees({ event, room, lane }: Route): boolean {
    return this.matchesEvent(event) && this.coversRoom(room) && (lane.peer as Peer | undefined)?.reflex !== this.name;
  }

  /** With no room, whether it covers mail. An entry that names only services or only rooms covers none of the other. */
  coversRoom(room: string | undefined): boolean {
    const { service, room: rooms } = this.entry.match ?? {};
    if (room === undefined) return rooms === undefined || service !== undefined;
    return rooms === undefined ? service === undefined : matchesAny(rooms, room);
  }

  /** An error that no call was waiting for. Being cut short by its own retirement is none. */
  reportUncaught(error: unknown): void {
    const retired =
      this.abort.signal.aborted && (error === this.abort.signal.reason || (error as Error)?.name === 'AbortError');
    if (!retired) this.failed('a timer or callback', error);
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

  isStuck(): boolean {
    try {
      return this.hooks.isStuck?.() === true;
    } catch (error) {
      this.failed('isStuck', error);
      return false;
    }
  }

  status(): ReflexStatus {
    const { name, bundles, entry, hooks } = this;
    const { calls, refusals, failures, timeMs, values } = this.stats;
    return {
      name,
      version: digest(...bundles.map((bundle) => bundle.digest)).slice(0, 8),
      hooks: hookNames.filter((hook) => hooks[hook] !== undefined),
      ...(entry.match && { match: entry.match }),
      calls,
      refusals,
      failures,
      timeMs,
      metrics: Object.fromEntries(values),
      ...(this.shadow && { shadow: this.shadow.status() }),
    };
  }

  hold(): void {
    this.#holders++;
  }

  release(): void {
    if (--this.#holders === 0) void this.dispose();
  }

  dispose(): Promise<void> {
    return (this.#disposal ??= this.#dispose());
  }

  /** `file:line` of where in its own files an error was thrown. */
  locate(error: unknown): string | undefined {
    return this.bundles.map((bundle) => bundle.locate(error)).findLast((place) => place !== undefined);
  }

  /** Logs a hook's failure, at most once a second for one place, and words the refusal. The cause stays out: it may hold secrets. */
  failed(hook: string, error: unknown): Failure {
    const time = performance.now();
    const at = this.locate(error) ?? this.#whereIs(hook);
    this.stats.failures++;
    if (at === this.#loggedPlace && time - this.#loggedAt < LOG_INTERVAL_MS) {
      this.#unlogged++;
    } else {
      this.log.error(
        { hook, at, reason: messageOf(error), stack: this.#stackOf(error), alsoFailed: this.#unlogged || undefined },
        'a reflex failed',
      );
      [this.#loggedAt, this.#loggedPlace, this.#unlogged] = [time, at, 0];
    }
    return failure('REFLEX_FAILED', `the reflex "${this.name}" failed in ${hook}. The server's log has the cause.`);
  }

  async #dispose(): Promise<void> {
    const retired = new ReflexError('CLOSED', `the reflex "${this.name}" has been retired`);
    this.sandbox.clearTimers(retired);
    this.abort.abort(retired);
    const disposing = (async () => this.hooks.dispose?.())().catch(
      (error: unknown) => void this.failed('dispose', error),
    );
    // What a version sends or stores waits for it to be live, so one that never was may never finish.
    if (this.isLive) await this.inTime(disposing).catch((error: unknown) => this.failed('dispose', error));
    this.#timeouts.stop();
    this.sandbox.end(retired);
    await Promise.all(this.pools.map((pool) => pool.close(retired)));
    this.onDisposed(this);
  }

  /** With those of its causes. */
  #stackOf(error: unknown): string | undefined {
    const stacks: string[] = [];
    for (let one = error; one instanceof Error && stacks.length <= MAX_CAUSES; one = one.cause)
      stacks.push(this.bundles.reduce((stack, bundle) => bundle.mapStack(stack), String(one.stack)));
    return stacks.join('\nCaused by: ') || undefined;
  }

  /** For a failure with no stack, such as a hang: where the hook begins. */
  #whereIs(hook: string): string {
    const source = ((this.shadow ?? this).hooks as Record<string, unknown>)[hook];
    return (typeof source === 'function' && this.bundle.locateSource(`${source.toString()}`)) || this.bundle.file;
  }
}
