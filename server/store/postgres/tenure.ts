import { randomInt } from 'node:crypto';
import { unlimitedAbort } from '../../base/abort.js';

/**
 * One member's hold on one partition. The database keeps the number of the last commit that it wrote, and one that has
 * gone back in time has another there than its owner expects.
 */
export class Tenure {
  readonly closing = unlimitedAbort();
  /** Missing until the partition is acquired. */
  epoch: number | undefined;
  /** The last commit that is known to be written. */
  written = 0;
  /** The last commit that was sent. It starts at random, since a database that goes back gives an epoch out twice. */
  sent = randomInt(2 ** 47);

  constructor(readonly claim: number) {}

  /** Call it before a read. The result says whether that read saw all commits so far, given the last that it saw. */
  expect(): (stored: string | undefined) => boolean {
    const { written } = this;
    return (stored) => written <= Number(stored) && Number(stored) <= this.sent;
  }
}

/** One member's attempts to acquire partitions, numbered so that a late one cannot undo a newer. */
export interface Claims {
  readonly member: string;
  last: number;
  /** By partition: those under way, and those that succeeded and are not closed. */
  readonly held: Map<number, Tenure>;
  /** Ends the membership, because the database does not have this partition as the member left it. */
  lose(partition: number): void;
}
