import { type Conditions, now } from '../../sdk/base/time.js';
import { type Failure, toFailure } from '../../sdk/protocol/errors.js';
import { fixedLeases, quiesce, waitWhile } from '../core/handover.js';
import { type Copy, Lease } from '../core/model/copy.js';
import { ServerMemory } from '../core/queues/server-memory.js';
import type { Host } from '../reflex/host.js';
import type { Member } from '../store/postgres/index.js';
import type { Membership } from './membership.js';
import { Shard } from './shard.js';
import { assignPartitions } from './assignment.js';

const RETRY_MS = 1000;

/** The partitions that this server owns. It takes and gives up partitions until it has its share. */
export class Shards {
  /** When a drain or a stop of this server waits no longer. */
  deadline = Infinity;
  readonly #byNumber = new Map<number, Shard>();
  readonly #leaving = new Set<Shard>();
  /** A partition that could not be opened is left alone for a moment. */
  readonly #failures = new Map<number, { at: number; reason: Failure }>();
  readonly #memory: ServerMemory;

  constructor(
    readonly host: Host,
    readonly membership: Membership,
    /** Checked whenever a partition has gone. */
    readonly conditions: Conditions,
  ) {
    this.#memory = new ServerMemory(host.config.limits, membership.database.partitions);
  }

  get size(): number {
    return this.#byNumber.size;
  }

  /** Why a partition that should be this server's cannot be opened, if one cannot. */
  get problem(): Failure | undefined {
    return this.#failures.values().next().value?.reason;
  }

  all(): Shard[] {
    return [...this.#byNumber.values()].filter(({ serving }) => serving);
  }

  get(number: number): Shard | undefined {
    const shard = this.#byNumber.get(number);
    return shard?.serving && this.membership.isLeased() ? shard : undefined;
  }

  follow(member: Member): void {
    const { census, draining } = this.membership;
    for (const [number, due] of assignPartitions(census).entries()) {
      const shard = this.#byNumber.get(number);
      if (due !== member.id) this.#failures.delete(number);
      if (shard?.serving && due !== member.id && !shard.core.draining && !this.#leaving.has(shard))
        void this.#giveUp(shard);
      const resting = now() < (this.#failures.get(number)?.at ?? -Infinity) + RETRY_MS;
      const free = census.owners[number]!.member === undefined;
      if (shard === undefined && due === member.id && free && !draining && !resting) void this.#take(number, member);
    }
  }

  /** All stay while any has work or `isBusy` holds, since a handler may need them and they may have no successor. */
  async giveUpAll(isBusy?: () => boolean): Promise<void> {
    const shards = [...this.#byNumber.values()];
    const quiet = this.#quiesce(shards, this.#deadlineFromNow, isBusy);
    await Promise.all(shards.map((shard) => this.#giveUp(shard, quiet)));
  }

  async abandonAll(): Promise<void> {
    const shards = [...this.#byNumber.values()];
    this.#byNumber.clear();
    await Promise.all(shards.map((shard) => shard.abandon()));
  }

  async #take(number: number, member: Member): Promise<void> {
    const { log } = this.host.broker;
    const shard = new Shard(
      number,
      member.journal(number),
      this.host,
      this.#memory,
      () => this.membership.member === member && this.membership.isLeased(),
      () => this.all(),
    );
    this.#byNumber.set(number, shard);
    try {
      await shard.open();
      this.#failures.delete(number);
      if (shard.serving) log.info({ partition: number, waiting: shard.core.capacity.copies }, 'took a partition');
    } catch (error) {
      const reason = toFailure(error, 'STORE_FAILED');
      // Losing the race for it is no fault.
      const owned = shard.core.storeId !== '' && this.#byNumber.get(number) === shard;
      if (owned && this.#failures.get(number)?.reason.message !== reason.message)
        log.error({ partition: number, reason: reason.message }, 'a partition cannot be opened');
      if (owned) this.#failures.set(number, { at: now(), reason });
      await shard.abandon();
      this.#forget(shard);
    }
    if (shard.serving) this.membership.hurry();
  }

  get #deadlineFromNow(): number {
    return Math.min(this.deadline, now() + this.host.config.shutdownMs);
  }

  /** Serves on while the work that is running now ends, so that a long request does not hold up all other mail. */
  async #quiesceAlone(shard: Shard): Promise<void> {
    const deadline = this.#deadlineFromNow;
    const services = [...shard.core.registry.services.values()].filter((service) => !this.host.isStuck(service));
    const running = services.flatMap(fixedLeases) as Copy[];
    const isRunning = () => shard.serving && running.some(({ state }) => state instanceof Lease);
    // What starts meanwhile has the other half.
    await waitWhile(isRunning, deadline - this.host.config.shutdownMs / 2);
    await this.#quiesce([shard], deadline);
  }

  #quiesce(shards: Shard[], deadline: number, isBusy = () => false): Promise<void> {
    return quiesce(
      shards.map(({ core }) => core),
      deadline,
      (service) => this.host.isStuck(service),
      () => isBusy() || shards.some(({ awaitsService }) => awaitsService),
    );
  }

  async #giveUp(shard: Shard, quiet?: Promise<void>): Promise<void> {
    if (this.#leaving.has(shard)) return this.conditions.until(() => !this.#leaving.has(shard));
    this.#leaving.add(shard);
    await (quiet ?? this.#quiesceAlone(shard));
    await shard.handOver();
    this.host.broker.log.info({ partition: shard.number }, 'gave up a partition');
    this.#leaving.delete(shard);
    this.#forget(shard);
    this.membership.hurry();
  }

  #forget(shard: Shard): void {
    if (this.#byNumber.get(shard.number) === shard) this.#byNumber.delete(shard.number);
    this.conditions.check();
  }
}
