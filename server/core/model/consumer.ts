import { backoffMs } from '../../../sdk/base/backoff.js';
import { DEFAULT_HANDLER_TIMEOUT_MS } from '../../../sdk/protocol/types.js';
import type { CompiledEvent } from '../../schema/events.js';
import type { Validator } from '../../schema/validator.js';
import type { Address } from './address.js';
import { type Copy, earlierOf, type Lease } from './copy.js';
import type { Queue } from './queue.js';
import { NO_QUOTAS } from './quota.js';
import type { Service } from './service.js';

const MAX_BACKOFF_MS = 60_000;
/** How many messages of one event `get` may leave unsettled. */
const PULL_WINDOW = 16_384;

let lastSerial = 0;

/** One event of one service: what it accepts, and how much it can take. */
export class Consumer {
  readonly serial = ++lastSerial;
  readonly validator: Validator | undefined;
  /** It has no handler, and takes mail by `get`. */
  readonly pull: boolean;
  compiled!: CompiledEvent;
  concurrency = 1;
  timeoutMs = 0;
  /** Room beyond `concurrency`, which a client grants while its handler is quick. */
  prefetch = 0;
  /** How often it has handed prefetched mail back. */
  recalls = 0;
  /** Its leases. */
  held = 0;
  heldBytes = 0;
  /** When it last got a copy that others could have had, counted in such copies. */
  lastServed = 0;
  quotas = NO_QUOTAS;
  /** Whether one of them has. Mail that it prefetched would start later than it was counted. */
  hasStartRate = false;
  /** The addresses whose `prefetched` it holds. */
  prefetchedAt: Address[] = [];
  newestLease: Lease | undefined = undefined;
  readonly addresses = new Set<Address>();
  /** Includes all of its addresses that have mail for it. */
  readonly pending = new Set<Address>();
  /** The address of the copies that are for this service alone. Kept by `Addresses`. */
  own: Address | undefined = undefined;

  constructor(
    readonly service: Service,
    readonly event: string,
    compiled: CompiledEvent,
  ) {
    this.validator = compiled.validator;
    this.pull = compiled.declaration.pull === true;
    this.configure(compiled);
  }

  get maxAttempts(): number {
    return this.compiled.declaration.retry?.attempts ?? 5;
  }

  get load(): number {
    return (this.held + this.service.bindings) / this.concurrency;
  }

  /** As reflexes are told: it runs fewer than its `concurrency`, or a `get` waits. */
  get isFree(): boolean {
    return this.service.available && (this.pull ? this.service.gets.length > 0 : this.held < this.concurrency);
  }

  /** Those that have mail for it. */
  get queues(): Queue[] {
    return [...this.pending].flatMap(({ nonEmptyQueues }) => nonEmptyQueues.filter((queue) => queue.isFor(this)));
  }

  configure(compiled: CompiledEvent): void {
    this.compiled = compiled;
    this.concurrency = this.pull ? PULL_WINDOW : (compiled.declaration.concurrency ?? 1);
    this.timeoutMs = compiled.declaration.timeoutMs ?? DEFAULT_HANDLER_TIMEOUT_MS;
  }

  /** The wait after so many failed attempts. */
  backoffMs(attempts: number): number {
    const firstMs = this.compiled.declaration.retry?.backoffMs ?? 200;
    return backoffMs(Math.min(attempts - 1, 32), firstMs, Math.max(firstMs, MAX_BACKOFF_MS));
  }

  /** The first of the copies that `pick` finds in the queues that have mail for it. */
  earliest(pick: (queue: Queue, consumer: Consumer) => Copy | undefined): Copy | undefined {
    let first: Copy | undefined;
    for (const address of this.pending) {
      let hasMail = false;
      for (const queue of address.nonEmptyQueues) {
        if (!queue.isFor(this)) continue;
        hasMail = true;
        first = earlierOf(first, pick(queue, this));
      }
      if (!hasMail) address.foundEmptyBy(this);
    }
    return first;
  }
}
