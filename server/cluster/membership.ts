import { setTimeout as sleep } from 'node:timers/promises';
import { Conditions, now } from '../../sdk/base/time.js';
import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import type { Logger } from '../base/log.js';
import type { Census, Database, Identity, Member } from '../store/postgres/index.js';

export const TICKS_PER_LEASE = 12;
/** The lease is given up this much before the database would end it, for clocks that run at different rates. */
const LEASE_MARGIN = 0.9;

export interface MembershipEvents {
  /** Comes after each renewal. */
  onCensus(member: Member): void;
  /** The lease may have run out. Nothing that was owned may be used again. */
  onLapse(): Promise<void>;
}

/** Keeps this server a member under a lease, and joins anew whenever that has lapsed. */
export class Membership {
  census: Census = { members: [], owners: [] };
  member: Member | undefined;
  /** Whether it asks the others to take its partitions. */
  draining = false;
  /** Why it is no member, while it is none. */
  problem = 'it has yet to join';
  readonly tickMs: number;
  #validUntil = 0;
  #expiry: NodeJS.Timeout | undefined;
  #lapsing: Promise<void> | undefined;
  #running: Promise<void> | undefined;
  #stopped = false;
  readonly #wake = new Conditions();
  #hurried = false;

  constructor(
    readonly database: Database,
    readonly leaseMs: number,
    readonly log: Logger,
    readonly events: MembershipEvents,
  ) {
    this.tickMs = leaseMs / TICKS_PER_LEASE;
  }

  readonly isLeased = (): boolean => now() < this.#validUntil;

  get #hasRunOut(): boolean {
    return this.#validUntil !== 0 && !this.isLeased();
  }

  /** Rejects if a living server has the same name. One that has just crashed is waited for. */
  async start(self: Identity): Promise<void> {
    const deadline = now() + 2 * this.leaseMs;
    while ((await this.database.census()).members.some(({ name }) => name === self.name)) {
      if (now() > deadline) throw nameTaken(self.name);
      await sleep(this.tickMs);
    }
    await this.#renew(self);
    // Two that start at once have both passed the check above.
    if (this.census.members.find(({ name }) => name === self.name)?.id !== this.member?.id) throw nameTaken(self.name);
    this.#running = this.#run(self);
  }

  /** Takes the next census now, because this server has changed something. */
  hurry(): void {
    this.#hurried = true;
    this.#wake.check();
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    this.#wake.check();
    await this.#running;
    clearTimeout(this.#expiry);
    await this.#lapsing;
    await this.member?.leave();
  }

  async #run(self: Identity): Promise<void> {
    while (!this.#stopped) {
      await this.#renew(self).catch((error: unknown) => (this.problem = messageOf(error)));
      await this.#wake.within(this.tickMs, () => this.#stopped || this.#hurried);
      this.#hurried = false;
    }
  }

  async #renew(self: Identity): Promise<void> {
    if (this.#hasRunOut) this.#lapse();
    await this.#lapsing;
    const member = (this.member ??= await this.#join(self));
    const askedAt = now();
    const census = await member.renew(this.draining);
    if (member !== this.member) return;
    // A gap in the lease is a lapse too: what was not said during it has been dropped.
    if (census === 'lapsed' || this.#hasRunOut) return this.#lapse();

    if (this.#lapsing !== undefined) this.log.info('this server is a member of the cluster again');
    this.#lapsing = undefined;
    this.census = census;
    this.problem = 'the database has not answered in time, or this process was paused';
    this.#validUntil = askedAt + this.leaseMs * LEASE_MARGIN;
    clearTimeout(this.#expiry);
    this.#expiry = setTimeout(() => this.#lapse(), this.#validUntil - now());
    this.events.onCensus(member);
  }

  async #join(self: Identity): Promise<Member> {
    const member = await this.database.join(self, this.leaseMs, (reason) => {
      if (member !== this.member) return;
      this.problem = reason;
      this.#lapse();
    });
    return member;
  }

  #lapse(): void {
    const { member } = this;
    if (member === undefined) return;
    clearTimeout(this.#expiry);
    this.member = undefined;
    this.#validUntil = 0;
    this.log.error(
      { reason: this.problem },
      'this server has lost its lease, and serves nobody until it has a new one',
    );
    this.#lapsing = this.events.onLapse().then(() => member.leave());
  }
}

function nameTaken(name: string): ReflexError {
  return new ReflexError(
    'INVALID_CONFIG',
    `another server of this cluster is named "${name}". Give each its own with --name.`,
  );
}
