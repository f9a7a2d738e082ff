import { backoffMs } from '../base/backoff.js';
import { Conditions, within } from '../base/time.js';
import { failure, type Failure, toFailure } from '../protocol/errors.js';
import type { Hello } from '../protocol/operations.js';
import { Session, type SessionListener } from '../session.js';
import { PatienceRule } from './patience.js';
import { ProbeBackoff } from './probe-backoff.js';
import { type Candidate, readServers, type Servers } from './servers.js';
import type { Dial } from './socket.js';

export interface ConnectorOptions {
  servers?: Servers;
  roles?: readonly number[];
  allServers?: boolean;
  connectTimeoutMs?: number;
}

/** What a connector needs from its client. */
export interface ConnectorOwner {
  /** Whether it declares events, so that mail for it may wait on any server. */
  receives(): boolean;
  token(): Promise<string | undefined>;
  hello(): Hello;
  /** Takes a session that has been welcomed, or closes it. */
  attach(session: Session): SessionListener | undefined;
  /** Sends now go to `session`, or wait. */
  onPrimary(session: Session | undefined, reason?: Failure): void;
  /** Whether it still waits for outcomes from `session`. */
  expects(session: Session): boolean;
  /** A server refused it for a reason that trying again will not mend. */
  onRefused(reason: Failure): void;
}

const LIST = 'the server list';
const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 5000;
/** How often a better server is tried while another one serves. */
const PROBE_MS = 1000;
/** How long a server that does not answer delays trying the next. */
const STAGGER_MS = 500;
/** How long a list that is slow to come delays using the one read before. */
const LIST_PATIENCE_MS = 200;
/** A spare is left once no mail has come for this long, by when its senders have had time to return too. */
const QUIET_MS = 3 * PROBE_MS;

/** Keeps a session with the best server that answers, and with others for as long as they hold mail. */
export class Connector {
  primary: Session | undefined;
  /** Why each server last failed, for the message when none can be reached. */
  readonly failures = new Map<string, Failure>();
  readonly #sessions = new Map<string, Session>();
  readonly #dialling = new Map<string, Session | undefined>();
  readonly #probeBackoff = new ProbeBackoff();
  readonly #patience = new PatienceRule();
  readonly #wake = new Conditions();
  #candidates: Candidate[] = [];
  #listIsStale = true;
  #reading: Promise<void> | undefined;
  #run: object | undefined;
  #retries = 0;

  constructor(
    readonly dial: Dial,
    readonly options: ConnectorOptions,
    readonly owner: ConnectorOwner,
  ) {}

  get sessions(): Session[] {
    return [...this.#sessions.values()];
  }

  /** Whether the primary's server is the only one that it knows. */
  get alone(): boolean {
    return this.#sessions.size === 1 && this.#candidates.every(({ key }) => this.#sessions.has(key));
  }

  start(): void {
    if (this.#run === undefined) void this.#keepConnected((this.#run = {}));
  }

  /** Stops dialling and closes every session. `start` may follow. */
  stop(reason: Failure): void {
    this.#run = this.primary = undefined;
    this.#retries = 0;
    this.#probeBackoff.clear();
    this.#wake.check();
    for (const session of [...this.#dialling.values(), ...this.#sessions.values()]) session?.close(reason);
    this.#dialling.clear();
  }

  async #keepConnected(run: object): Promise<void> {
    while (this.#run === run) {
      await this.#round(run);
      const lost = () => this.#run !== run || this.primary === undefined;
      if (this.alone) await this.#wake.until(() => lost() || !this.alone);
      else await this.#wake.within((PROBE_MS * (1 + Math.random())) / 2, lost);
      if (this.primary !== undefined) continue;
      // Random from the first retry on, or a thousand dropped clients would all return in the same instant.
      const delayMs = Math.random() * backoffMs(this.#retries++ / 3, FIRST_RETRY_MS, MAX_RETRY_MS);
      await this.#wake.within(delayMs, () => this.#run !== run);
    }
  }

  async #round(run: object): Promise<void> {
    if (this.primary === undefined || this.#listIsStale) {
      this.#reading ??= this.#readList();
      await (this.#candidates.length === 0 ? this.#reading : within(LIST_PATIENCE_MS, this.#reading));
    }
    for (const candidate of this.#candidates) {
      if (this.#run !== run) return;
      if (this.#sessions.has(candidate.key) || this.#dialling.has(candidate.key) || !this.#wants(candidate)) continue;
      await within(STAGGER_MS, this.#reach(candidate, run));
    }
    for (const [key, session] of this.#sessions) {
      const kept = session === this.primary || (this.options.allServers && this.#rank(key) < this.#candidates.length);
      if (!kept) void this.#leaveIfDrained(key, session);
    }
  }

  /** A list that has become unreadable must not strand a client that has an earlier one. */
  async #readList(): Promise<void> {
    this.#listIsStale = false;
    try {
      this.#candidates = await readServers(this.options.servers, this.options.roles);
      this.failures.delete(LIST);
    } catch (error) {
      const reason = toFailure(error, 'INVALID_CONFIG');
      this.failures.set(LIST, reason);
      if (this.#candidates.length === 0 && !reason.retryable) this.owner.onRefused(reason);
    }
    this.#reading = undefined;
    this.#wake.check();
  }

  #rank(key: string | undefined): number {
    const rank = this.#candidates.findIndex((candidate) => candidate.key === key);
    return rank < 0 ? this.#candidates.length : rank;
  }

  #isBetter(candidate: Candidate): boolean {
    const primaryKey = [...this.#sessions].find(([, session]) => session === this.primary)?.[0];
    return this.primary === undefined || this.#rank(candidate.key) < this.#rank(primaryKey);
  }

  /** A receiver looks at every server now and then, because a sender may have failed over without it. */
  #wants(candidate: Candidate): boolean {
    if (this.primary === undefined) return true;
    if (this.#probeBackoff.isWaiting(candidate.key)) return false;
    return this.#isBetter(candidate) || this.options.allServers === true || this.owner.receives();
  }

  async #reach(candidate: Candidate, run: object): Promise<void> {
    const { key, urls } = candidate;
    this.#dialling.set(key, undefined);
    let reason: Failure | undefined;
    for (const url of urls) {
      reason = await this.#open(candidate, url, run).catch((error: unknown) => toFailure(error, 'DISCONNECTED'));
      if (this.#run !== run) return;
      if (reason === undefined) break;
      this.failures.set(url, reason);
      if (reason.code !== 'DISCONNECTED') break;
    }
    this.#dialling.delete(key);
    if (reason === undefined) return;
    // A spare's refusal is not final: the preferred server may be back in a moment.
    const final = !reason.retryable && this.primary === undefined && this.#rank(key) === 0;
    if (final || reason.code === 'REPLACED') return this.owner.onRefused(reason);
    const awaited = this.#isBetter(candidate) || this.options.allServers;
    if (!awaited || reason.code === 'NOT_NEEDED') this.#probeBackoff.extend(key);
  }

  async #open(candidate: Candidate, url: string, run: object): Promise<Failure | undefined> {
    const token = await this.owner.token();
    if (this.#run !== run) return undefined;
    return new Promise((resolve) => {
      const hello = (): Hello => ({
        ...this.owner.hello(),
        token,
        roles: candidate.role === undefined ? (this.options.roles as number[] | undefined) : undefined,
        exceptStores: this.sessions.map((session) => session.welcome.server.storeId),
        onlyWithMail: !this.#isBetter(candidate) && !this.options.allServers,
      });
      const onWelcome = (session: Session) => {
        resolve(undefined);
        return this.#adopt(candidate, session);
      };
      const { name, role, urls } = candidate;
      const isLastHope = this.primary === undefined && url === urls.at(-1);
      const patience = this.#patience.forAttempt(url, isLastHope, this.options.connectTimeoutMs);
      this.#dialling.set(
        candidate.key,
        new Session(this.dial, { name, role, url }, { hello, onWelcome, onRefusal: resolve }, patience),
      );
    });
  }

  #adopt(candidate: Candidate, session: Session): SessionListener | undefined {
    const better = this.#isBetter(candidate);
    const listener = this.owner.attach(session);
    if (listener === undefined) return undefined;
    this.#sessions.set(candidate.key, session);
    this.#probeBackoff.end(candidate.key);
    for (const url of candidate.urls) this.failures.delete(url);
    this.#patience.reached(candidate.urls);
    this.#retries = 0;
    if (better) this.owner.onPrimary((this.primary = session));
    return {
      ...listener,
      onClose: (reason) => {
        this.#sessions.delete(candidate.key);
        this.#patience.ended(session.mayBeSlow);
        listener.onClose(reason);
        if (reason.code === 'REPLACED' || reason.code === 'KICKED') this.owner.onRefused(reason);
        else if (session === this.primary) this.#replacePrimary(reason);
      },
    };
  }

  #replacePrimary(reason: Failure): void {
    const [best] = [...this.#sessions].sort(([a], [b]) => this.#rank(a) - this.#rank(b));
    this.#listIsStale = true;
    this.#probeBackoff.clear();
    this.owner.onPrimary((this.primary = best?.[1]), reason);
    this.#wake.check();
  }

  async #leaveIfDrained(key: string, session: Session): Promise<void> {
    if (this.owner.expects(session)) return;
    const { left } = await session.call('leave', { ifQuietMs: QUIET_MS }).catch(() => ({ left: false }));
    if (!left) return;
    this.#probeBackoff.extend(key);
    session.close(failure('DISCONNECTED', 'the server has no more mail for it'));
  }
}
