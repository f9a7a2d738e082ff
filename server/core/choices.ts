import { isAllowed, refusalTest } from './candidates.js';
import type { Crew } from './crew.js';
import type { Copy } from './message.js';
import { isSchema, type Queue } from './queue.js';
import type { Consumer } from './service.js';

const FEW_SCHEMAS = 16;

/** Those that a reflex may choose for one copy: a list that serves for many copies, less the few that this one bars. */
export class Choices {
  /** The available consumers, less those whose schema is known to refuse the copy. */
  readonly pool: readonly Consumer[];
  readonly #queue: Queue;
  readonly #crew: Crew;
  /** Where most have a schema of their own, each is checked only when it is asked about. */
  readonly #refuses: ReturnType<typeof refusalTest> | undefined;

  constructor(readonly copy: Copy) {
    const { queue } = copy;
    const { crew } = queue.address;
    const { available, availableSchemas } = crew;
    const refuses = refusalTest(copy);
    const areMany = availableSchemas.length > Math.max(FEW_SCHEMAS, available.length / 4);
    this.pool = areMany ? available : crew.availableWithout(availableSchemas.filter(refuses));
    this.#refuses = areMany ? refuses : undefined;
    this.#queue = queue;
    this.#crew = crew;
  }

  /** False if a service has changed since, or the copy's session has been bound, as they may while a hook waits. */
  get isCurrent(): boolean {
    return this.#crew === this.copy.queue.address.crew;
  }

  /** Of one in the pool. */
  has(consumer: Consumer): boolean {
    const hasPlace = !this.#queue.address.opens || consumer.service.takesSessions;
    const isMeant = hasPlace && this.#queue.isFor(consumer) && isAllowed(this.copy.message, consumer);
    return isMeant && this.#refuses?.(consumer.validator) !== true;
  }

  /** The ids of the services that are worth asking `has` about, as it holds for the rest; or undefined if all are. */
  get doubtful(): Set<string> | undefined {
    if (this.#refuses !== undefined) return undefined;
    const { route, details } = this.copy.message;
    const { excluded, address } = this.#queue;
    const ids = new Set(details?.takenBy).add(route.from.id);
    for (const one of excluded) if (!isSchema(one)) ids.add(one.service.id);
    if (address.opens) for (const { service } of this.#crew.capped) if (!service.takesSessions) ids.add(service.id);
    return ids;
  }
}
