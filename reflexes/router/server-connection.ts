import { once } from 'node:events';
import { connect, type Service } from 'reflexmq';
import { ReflexError } from 'reflexmq/reflex';
import type { Location } from './locate.js';

/** Each call goes to the version of the router that is live. */
export interface LinkOwner {
  locate(): Promise<Location>;
  token(): string | undefined;
  onProblem(reason: string): void;
}

const CHECK_MS = 500;
const IDLE_CHECKS = 120;
const CONNECT_TIMEOUT_MS = 2000;

/** Not `setTimeout`, which ends with the version of the reflex that made the link. */
const pause = () => once(AbortSignal.timeout(CHECK_MS), 'abort');

/** The connection to one other server, kept for as long as it is used. It outlives reloads, and so does its order. */
export class ServerConnection {
  #service: Service | undefined;
  #location = '';
  readonly #waiting = new Set<{ resolve(service: Service): void; reject(error: unknown): void }>();
  #users = 0;
  #idleChecks = 0;
  #tended = false;
  #closed = false;
  #problem = '';

  constructor(readonly owner: LinkOwner) {}

  /**
   * Runs `call` once the server has been reached, in the order asked, and again if the client ends under it.
   * A request gives its `signal`: it stops waiting when that aborts, and is not repeated if it may have run.
   */
  async use<T>(call: (service: Service) => Promise<T>, signal?: AbortSignal): Promise<T> {
    this.#users++;
    this.#idleChecks = 0;
    if (!this.#tended) void this.#tend();
    try {
      for (;;) {
        const service = await this.#reached(signal);
        try {
          return await call(service);
        } catch (error) {
          const mayHaveRun = signal !== undefined && (error as ReflexError).outcome === 'unknown';
          if (service.state.is !== 'closed' || mayHaveRun) throw error;
        }
      }
    } finally {
      this.#users--;
    }
  }

  get isBusy(): boolean {
    return this.#users > 0;
  }

  get isDown(): boolean {
    return this.#problem !== '' && this.#service?.state.is !== 'open';
  }

  close(): void {
    this.#closed = true;
    for (const waiter of this.#waiting) waiter.reject(stopped());
    this.#waiting.clear();
    void this.#service?.close({ timeoutMs: 0 });
  }

  #reached(signal: AbortSignal | undefined): Promise<Service> {
    if (this.#closed) return Promise.reject(stopped());
    if (this.#service !== undefined && this.#service.state.is !== 'closed') return Promise.resolve(this.#service);
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const waiter = { resolve, reject };
      this.#waiting.add(waiter);
      signal?.addEventListener('abort', () => this.#waiting.delete(waiter) && reject(signal.reason));
    });
  }

  async #tend(): Promise<void> {
    this.#tended = true;
    while (!this.#closed && (this.#users > 0 || ++this.#idleChecks < IDLE_CHECKS)) {
      await this.#mend().catch((error: Error) => this.#report(error.message));
      await pause();
    }
    void this.#service?.close({ timeoutMs: 0 });
    this.#service = undefined;
    this.#tended = false;
  }

  /** A client reconnects by itself, which repeats nothing. It is replaced only if it has ended or its server has moved. */
  async #mend(): Promise<void> {
    if (this.#service?.state.is === 'open') return;
    const location = await this.owner.locate();
    if (this.#service !== undefined && this.#service.state.is !== 'closed') {
      if (JSON.stringify(location) === this.#location) return;
      await this.#service.close({ timeoutMs: 0 });
    }
    const token = () => this.owner.token()!;
    const service = await connect({ ...location, token, connectTimeoutMs: CONNECT_TIMEOUT_MS });
    if (this.#closed) return service.close({ timeoutMs: 0 });
    service.on('error', ({ message }) => this.#report(message));
    service.on('state', (state) => {
      if (state.is === 'open') this.#problem = '';
      else if (state.is === 'connecting') this.#report(state.reason?.message ?? 'the connection closed');
    });
    [this.#service, this.#location, this.#problem] = [service, JSON.stringify(location), ''];
    for (const waiter of this.#waiting) waiter.resolve(service);
    this.#waiting.clear();
  }

  #report(reason: string): void {
    if (reason !== this.#problem && !this.#closed) this.owner.onProblem((this.#problem = reason));
  }
}

const stopped = () => new ReflexError('DISCONNECTED', 'the router has stopped');
