import { accepts, isAllowed } from './candidates.js';
import type { Crew } from './crew.js';
import type { Copy } from './message.js';
import { isSchema, type Queue } from './queue.js';
import type { Consumer } from './service.js';

/** Those that a reflex may choose for one copy: a list that serves for many copies, less the few that this one bars. */
export class Choices {
  /** The available consumers whose schema takes the copy. */
  readonly pool: readonly Consumer[];
  readonly #queue: Queue;
  readonly #crew: Crew;
  #listed: readonly Consumer[] = [];

  constructor(readonly copy: Copy) {
    const { message, queue } = copy;
    const { crew } = queue.address;
    const refusers = crew.availableSchemas.filter((schema) => queue.excluded.has(schema) || !accepts(message, schema));
    this.pool = crew.availableWithout(refusers);
    this.#queue = queue;
    this.#crew = crew;
  }

  /** False if a service has changed since, which it may while a hook waits. */
  get isCurrent(): boolean {
    return this.#crew === this.#queue.address.crew;
  }

  /** `has` holds for each in the pool whose service's id is not among these. */
  get possiblyBarred(): Set<string> {
    const { route, details } = this.copy.message;
    const { excluded, address } = this.#queue;
    const ids = new Set(details?.takenBy).add(route.from.id);
    for (const one of excluded) if (!isSchema(one)) ids.add(one.service.id);
    if (address.opens) for (const { service } of this.#crew.capped) if (!service.takesSessions) ids.add(service.id);
    return ids;
  }

  /** All of them, before a hook waits. It is no fault of the hook if one of these is barred meanwhile. */
  list(): readonly Consumer[] {
    return (this.#listed = this.pool.filter((one) => this.has(one)));
  }

  hasOrHad(consumer: Consumer): boolean {
    return this.has(consumer) || this.#listed.includes(consumer);
  }

  /** Of one in the pool. */
  has(consumer: Consumer): boolean {
    const hasPlace = !this.#queue.address.opens || consumer.service.takesSessions;
    return hasPlace && this.#queue.isFor(consumer) && isAllowed(this.copy.message, consumer);
  }
}
