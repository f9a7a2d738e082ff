import { serialize } from 'node:v8';
import { ReflexError } from '../../../sdk/protocol/errors.js';
import type { Bundle } from '../bundle/bundle.js';
import { bundleThread } from '../loader.js';
import type { ThreadOptions } from '../types.js';
import { ThreadHost } from './host.js';
import { type Answer, type Call, valueIn } from './protocol.js';

/** With one, a call that is stuck would make all those behind it time out too. */
const DEFAULT_THREADS = 2;
const DEFAULT_MEMORY_MB = 256;
const MAX_WAITING = 1000;

/** The version of a reflex that a pool belongs to. */
export interface Owner {
  readonly timeoutMs: number;
  inTime<T>(pending: PromiseLike<T>, limitMs?: number, late?: (limitMs: number) => Error): Promise<T>;
  reportUncaught(error: unknown): void;
}

const waitedTooLong = (limitMs: number) => new Error(`no thread was free within its timeoutMs of ${limitMs}`);

/** The threads that run one module for one version of a reflex. */
export class ThreadPool {
  /** Set once it is built. */
  bundle: Bundle | undefined;
  /** Resolves once every thread has loaded the module. */
  readonly ready: Promise<void>;
  readonly #options: Required<ThreadOptions>;
  #host: ThreadHost | undefined;
  #free = 0;
  /**
   * Calls wait here and not in the host, so that their time to run starts with their turn. Otherwise, under overload,
   * each would start just before its deadline and cost a thread.
   */
  readonly #waiting = new Set<{ resolve(): void; reject(error: unknown): void }>();
  #closedBy: Error | undefined;

  constructor(
    readonly path: string,
    { threads = DEFAULT_THREADS, memoryMb = DEFAULT_MEMORY_MB }: ThreadOptions,
    readonly owner: Owner,
  ) {
    this.#options = { threads, memoryMb };
    this.ready = this.#start();
    this.ready.catch((error: Error) => this.#refuseAll(error));
  }

  async call(name: string, args: unknown[]): Promise<unknown> {
    if (this.#closedBy !== undefined) throw this.#closedBy;
    const call = { name, args: serialize(args) };
    if (this.#free > 0) this.#free--;
    else await this.#turn();
    const stop = new AbortController();
    try {
      const answer = await this.owner.inTime(this.#run(call, stop.signal)).catch((error: unknown) => {
        stop.abort();
        throw error;
      });
      return valueIn(answer);
    } finally {
      this.#passTurn();
    }
  }

  /** Whether the files on disk are still those that it runs. */
  async isCurrent(): Promise<boolean> {
    return (await bundleThread(this.path).catch(() => undefined))?.digest === this.bundle?.digest;
  }

  /** Resolves once the threads have ended. Calls that are under way reject with `reason`. */
  async close(reason: Error): Promise<void> {
    this.#refuseAll(reason);
    await this.#host?.end(reason);
  }

  async #start(): Promise<void> {
    const { threads } = this.#options;
    const bundle = (this.bundle = await bundleThread(this.path));
    try {
      await Promise.all(Array.from({ length: threads }, () => this.#run({}).then(valueIn)));
    } catch (error) {
      throw bundle.loadError(error);
    }
    for (let count = 0; count < threads; count++) this.#passTurn();
  }

  async #run(call: Call, signal?: AbortSignal): Promise<Answer> {
    if (this.#closedBy !== undefined) throw this.#closedBy;
    if (!this.#host?.isAlive) {
      const settings = { script: this.bundle!.script, ...this.#options };
      this.#host = new ThreadHost(settings, (error) => this.owner.reportUncaught(error));
    }
    return this.#host.run(call, signal);
  }

  async #turn(): Promise<void> {
    if (this.#waiting.size >= MAX_WAITING)
      throw new ReflexError('CAPACITY_EXCEEDED', `${MAX_WAITING} calls are waiting for a thread of ${this.path}`);
    let waiter!: { resolve(): void; reject(error: unknown): void };
    const turn = new Promise<void>((resolve, reject) => this.#waiting.add((waiter = { resolve, reject })));
    try {
      await this.owner.inTime(turn, this.owner.timeoutMs, waitedTooLong);
    } catch (error) {
      // Its turn may have come in the moment that its time ran out.
      if (!this.#waiting.delete(waiter) && this.#closedBy === undefined) this.#passTurn();
      throw error;
    }
  }

  #passTurn(): void {
    const [next] = this.#waiting;
    if (next === undefined) this.#free++;
    else if (this.#waiting.delete(next)) next.resolve();
  }

  #refuseAll(reason: Error): void {
    this.#closedBy ??= reason;
    for (const waiter of this.#waiting) waiter.reject(reason);
    this.#waiting.clear();
  }
}
