import { failure, type Failure } from '../../../sdk/protocol/errors.js';
import { describeProfile } from '../../../sdk/protocol/profile.js';
import type { Limits } from '../../config/limits.js';
import type { Address } from '../model/address.js';
import type { Message } from '../model/message.js';
import { OVERHEAD_BYTES } from '../model/segment.js';

/** What the server holds, against its limits. `CopyStates` does the counting. */
export class Capacity {
  /** Those that are unsettled, and those that are dead letters. */
  copies = 0;
  dead = 0;
  /** Among both, those that are only on disk. */
  paged = 0;
  /** Those that wait to be tried again. */
  retrying = 0;
  memoryBytes = 0;
  storeBytes = 0;
  /** What the journal last said it had room for, less what has been accepted since. */
  diskRoom = Infinity;

  constructor(readonly limits: Limits) {}

  refusalFor(message: Message): Failure | undefined {
    const { limits } = this;
    if (this.copies + this.dead >= limits.messages) return this.#fullOfMail('the server', 'messages');
    const bytes = headerBytesOf(message) + (message.route.stored ? 0 : message.size);
    if (this.memoryBytes + bytes > limits.memoryBytes) return this.#fullOfMail('the server', 'memoryBytes');
    if (!message.route.stored) return undefined;
    if (this.storeBytes + message.size > limits.storeBytes) return this.#fullOfMail('the store', 'storeBytes');
    if (message.size <= this.diskRoom) return undefined;
    return failure('STORE_FAILED', "the server's disk is nearly full, and what is left is kept for acknowledgements");
  }

  refusalAt(address: Address, message: Message, copies = 1): Failure | undefined {
    const { limits } = this;
    for (const { free, capacity } of address.quotas) {
      if (copies > free)
        return failure('CAPACITY_EXCEEDED', `"${address.event}" is at its quota of ${capacity} running and waiting`);
    }
    if (address.open >= limits.queueMessages) return this.full(address, 'queueMessages');
    if (message.route.stored || address.transient === 0) return undefined;
    if (address.transient >= limits.queueTransientMessages) return this.full(address, 'queueTransientMessages');
    if (address.transientBytes + message.size > limits.queueTransientBytes)
      return this.full(address, 'queueTransientBytes');
    return undefined;
  }

  /** Counts what a message holds for as long as it has any copy, open or dead. */
  countMessage(message: Message, step: 1 | -1): void {
    this.memoryBytes += step * headerBytesOf(message);
    if (message.route.stored) this.storeBytes += step * (message.size + OVERHEAD_BYTES);
  }

  full(what: string | Address, limit: keyof Limits): Failure {
    const subject =
      typeof what === 'string' ? what : `the queue of "${what.event}" for the service ${describeProfile(what.profile)}`;
    return failure('CAPACITY_EXCEEDED', `${subject} is full: limits.${limit} is ${this.limits[limit]}`);
  }

  #fullOfMail(what: string, limit: keyof Limits): Failure {
    const full = this.full(what, limit);
    if (this.dead > 0) full.message += `. It holds ${this.dead} dead letters, which redrive() or purge() would free`;
    return full;
  }
}

export function headerBytesOf({ details }: Message): number {
  return details?.headers?.length ?? 0;
}
