import { ReflexError } from '../../../sdk/protocol/errors.js';
import { parseId, randomSecret } from '../../../sdk/protocol/ids.js';
import type { StepTicket } from '../../../sdk/protocol/types.js';
import type { Committer } from '../../store/committer.js';
import { groupOf } from '../model/forward.js';
import type { Message } from '../model/message.js';
import type { Service } from '../model/service.js';
import { stopKeyOf } from '../model/step.js';
import type { PageIn } from '../paging/page-in.js';
import type { Lanes } from '../persistence/lanes.js';
import type { Segments } from '../persistence/segments.js';
import type { Idempotency } from '../settlement/idempotency.js';

/** What has become of a parent. Of the answers of several partitions, the first in this list counts. */
export const FATES = ['open', 'dead', 'cancelled', 'gone'] as const;
export type Fate = (typeof FATES)[number];

export interface FatesQuery {
  namespace: string;
  parents: StepTicket[];
  /** Without it, a parent that is not in memory may be called gone. */
  onDisk: boolean;
}

interface Deps {
  readonly committer: Committer;
  readonly idempotency: Idempotency;
  readonly lanes: Lanes;
  readonly pageIn: PageIn;
  readonly segments: Segments;
}

/** Messages whose handlers submit steps. A parent does not know its steps, which may be in any partition: they ask. */
export class Parents {
  constructor(readonly deps: Deps) {}

  /** What a handler needs to submit steps, once it is on disk. Null if the service no longer holds that message. */
  async ticketFor(service: Service, tag: number): Promise<StepTicket | null> {
    const message = service.leases.get(tag)?.message;
    if (message === undefined || message.details?.cancelled) return null;
    if (!message.route.stored || message.route.copies !== 1) {
      const advice = "Submit it, or send it with delivery: 'guaranteed'.";
      throw new ReflexError('INVALID_ARGUMENT', `step() is for a stored message with one copy. ${advice}`);
    }
    const parenthood = (message.more.parenthood ??= { key: randomSecret(), run: 0 });
    this.deps.segments.touch(message);
    await this.deps.committer.durable();
    return { parent: message.id, ...parenthood };
  }

  async fatesOf({ namespace, parents, onDisk }: FatesQuery): Promise<Fate[]> {
    const { committer, pageIn } = this.deps;
    const fates: Fate[] = [];
    for (const ticket of parents) {
      const look = () => this.#fateOf(namespace, ticket);
      fates.push(onDisk ? await pageIn.withMessage(ticket.parent, look) : look());
    }
    // Or a crash could bring back a parent whose steps have been let go.
    if (fates.some((fate) => fate !== 'open')) await committer.durable();
    return fates;
  }

  #fateOf(namespace: string, ticket: StepTicket): Fate {
    const message = this.#find(ticket.parent);
    if (message?.route.lane.namespace !== namespace || message.details?.parenthood?.key !== ticket.key)
      return this.deps.idempotency.find(stopKeyOf(ticket)) === undefined ? 'gone' : 'cancelled';
    return message.details.cancelled ? 'cancelled' : message.open > 0 ? 'open' : 'dead';
  }

  /** A reflex may have forwarded one send as several messages, whose origins then end in a number. */
  #find(id: string): Message | undefined {
    const { byOrigin } = this.deps.lanes;
    const { origin, seq } = parseId(id);
    const sent = (byOrigin.get(origin) ?? byOrigin.get(origin.replace(/-\d+$/, '')))?.find(seq);
    return sent && groupOf(sent).find((one) => one.id === id && one.kept > 0);
  }
}
