import { now } from '../../../sdk/base/time.js';
import { messageOf } from '../../../sdk/protocol/errors.js';
import type { StepTicket } from '../../../sdk/protocol/types.js';
import { groupsOf } from '../../base/groups.js';
import type { Runtime } from '../model/runtime.js';
import type { Idempotency } from '../settlement/idempotency.js';
import type { Family } from '../settlement/step-records.js';
import type { Fate, FatesQuery } from './parents.js';
import type { Withdrawals } from './withdrawals.js';

const PARENTS_PER_SWEEP = 2000;
/** Once no step is left to cancel, a parent is asked about ever more seldom, up to these times. */
const MAX_REST_MS = { open: 60_000, dead: 3_600_000 };

interface Deps extends Runtime {
  readonly idempotency: Idempotency;
  readonly withdrawals: Withdrawals;
  /** Asks every partition of the store. */
  fatesOf(query: FatesQuery): Promise<Fate[]>;
}

/** Follows the parents of this partition's steps: cancels those of one that has stopped, and lets go once it is gone. */
export class Steps {
  #isSweeping = false;

  constructor(readonly deps: Deps) {}

  async sweep(): Promise<void> {
    const { idempotency, log } = this.deps;
    if (this.#isSweeping || this.deps.draining) return;
    this.#isSweeping = true;
    const time = now();
    const due = [...idempotency.steps.families].filter(({ dueAt }) => dueAt <= time).sort((a, b) => a.dueAt - b.dueAt);
    try {
      for (const families of groupsOf(due.slice(0, PARENTS_PER_SWEEP), ({ namespace }) => namespace))
        await this.#follow(families);
    } catch (error) {
      if (!this.deps.draining) log.warn({ reason: messageOf(error) }, 'the parents of steps cannot be looked up');
    }
    this.#isSweeping = false;
  }

  async #follow(families: Family[]): Promise<void> {
    const { namespace } = families[0]!;
    const parents = families.map(({ ticket }) => ticket);
    const fates = await this.deps.fatesOf({ namespace, parents, onDisk: false });
    const absent = [...fates.keys()].filter((at) => fates[at] === 'gone' || fates[at] === 'cancelled');
    if (absent.length > 0) {
      const found = await this.deps.fatesOf({ namespace, parents: absent.map((at) => parents[at]!), onDisk: true });
      for (const [index, at] of absent.entries()) fates[at] = found[index]!;
    }
    for (const [at, family] of families.entries()) await this.#apply(family, parents[at]!, fates[at]!);
  }

  async #apply(family: Family, asked: StepTicket, fate: Fate): Promise<void> {
    const { idempotency, withdrawals } = this.deps;
    const reach = { namespace: family.namespace, user: undefined, all: true };
    if (fate === 'cancelled' || fate === 'dead') {
      for (const record of family.records) {
        // A step with a later `run` belongs to a redrive of the parent that came after the question.
        const isAbandoned = () => record.end === undefined && record.step!.run <= asked.run && !this.deps.stopped;
        if (isAbandoned()) await withdrawals.byId('cancel', reach, record.sent.id!, isAbandoned);
      }
    }
    if (this.deps.stopped) return;
    if (fate === 'cancelled' || fate === 'gone') return family.records.forEach((record) => idempotency.delete(record));
    const isBusy = [...family.records].some(({ end }) => end === undefined);
    family.restMs = isBusy ? 0 : Math.min(2 * family.restMs + 1000, MAX_REST_MS[fate]);
    family.dueAt = now() + family.restMs;
  }
}
