import type { StepTicket } from '../../../sdk/protocol/types.js';
import type { IdempotencyEntry } from '../model/idempotency-record.js';

/** The steps that one parent has in this partition. */
export interface Family {
  readonly namespace: string;
  /** With the latest run that any step has shown. It is replaced, never changed. */
  ticket: StepTicket;
  readonly records: Set<IdempotencyEntry>;
  /** When its parent is next asked about, and how long after the last time. */
  dueAt: number;
  restMs: number;
}

/** The idempotency records of steps, which last as long as their parents. */
export class StepRecords {
  readonly byKey = new Map<string, IdempotencyEntry>();
  readonly #families = new Map<string, Family>();

  get families(): Iterable<Family> {
    return this.#families.values();
  }

  /** Also for one that is there, and has changed. */
  set(record: IdempotencyEntry): void {
    const { namespace, parent, key, run } = record.step!;
    const ticket = { parent, key, run };
    const family = this.#families.get(nameOf(record)) ?? { namespace, ticket, records: new Set(), dueAt: 0, restMs: 0 };
    if (run > family.ticket.run) family.ticket = ticket;
    family.dueAt = family.restMs = 0;
    family.records.add(record);
    this.#families.set(nameOf(record), family);
    this.byKey.set(record.key, record);
  }

  delete(record: IdempotencyEntry): void {
    const { records } = this.#families.get(nameOf(record))!;
    this.byKey.delete(record.key);
    if (records.delete(record) && records.size === 0) this.#families.delete(nameOf(record));
  }
}

const nameOf = ({ step }: IdempotencyEntry) => JSON.stringify([step!.namespace, step!.parent, step!.key]);
