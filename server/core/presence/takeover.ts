import { failure, type Failure, ReflexError } from '../../../sdk/protocol/errors.js';
import type { Declaration } from '../../../sdk/protocol/types.js';
import type { Limits } from '../../config/limits.js';
import type { Attachment } from '../model/link.js';
import { weightOf } from '../model/registration-bytes.js';
import type { Registry } from '../registry/registry.js';

/** Throws if a newer process has the service `id`, or the registry has no room for it. */
export function checkJoin(
  registry: Registry,
  limits: Limits,
  id: string,
  declaration: Declaration,
  { process }: Attachment,
): void {
  const service = registry.services.get(id);
  const current = service?.attachment?.process;
  if (current !== undefined && current.id !== process.id && isNewer(current, process))
    throw ReflexError.from(replaced(declaration));
  if (service === undefined && registry.services.size >= limits.services)
    throw new ReflexError('CAPACITY_EXCEEDED', `the server is full: limits.services is ${limits.services}`);
  registry.bytes.require(weightOf(declaration) - (service?.weight ?? 0), limits);
}

/** An id that ends in `#program#number` is ordered by its number among those of its program. Ages are only estimates. */
function isNewer(current: Attachment['process'], next: Attachment['process']): boolean {
  const [mine, theirs] = [current, next].map(({ id }) => /#([^#]+)#(\d+)$/.exec(id));
  // In a cluster, one that may have been replaced already has no start.
  const areNumbered = mine && theirs && mine[1] === theirs[1] && current.startedAt !== -Infinity;
  return areNumbered ? Number(mine[2]) > Number(theirs[2]) : current.startedAt > next.startedAt;
}

/** Closes the connection that had a service before `next` took it over. */
export function displace(previous: Attachment | undefined, next: Attachment, declaration: Declaration): void {
  const isSameProcess = previous?.process.id === next.process.id;
  previous?.close(isSameProcess ? failure('DISCONNECTED', 'the client has connected again') : replaced(declaration));
}

function replaced({ key }: Declaration): Failure {
  return failure('REPLACED', `a newer process has connected with the key "${key}"`);
}
