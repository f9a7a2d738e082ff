import { Batch } from '../../sdk/protocol/batch.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import type { Service } from '../core/model/service.js';
import type { RoomInspector } from './types.js';

export const isExcluded = ({ heading }: Batch, { id }: Service): boolean =>
  heading.excludeSelf === true && heading.from.id === id;

/** One message of a batch as `onDeliver` leaves it for this member, or nothing if it is refused. Rejects if a hook fails. */
export async function inspected(
  inspector: RoomInspector,
  room: string,
  batch: Batch,
  index: number,
  service: Service,
): Promise<Batch | undefined> {
  const { heading, publications } = batch;
  const verdict = await inspector.inspect(room, batch, index, service);
  if (verdict?.is === 'failed')
    throw new ReflexError('REFLEX_FAILED', "a reflex failed in onDeliver. The server's log has the cause.");
  if (verdict?.is === 'rejected') return undefined;
  const after = heading.after + (heading.term === undefined ? 0 : index);
  return Batch.of({ ...heading, after }, [{ ...publications[index]!, ...verdict }]);
}
