import { pack } from '../../sdk/protocol/frames.js';
import { bytesOf, type RoomRecord, TOTAL_KEY } from '../core/rooms/record.js';
import { rowRange } from '../store/room-keys.js';
import type { Copier } from './copier.js';
import { recordOf } from './mail.js';
import type { StoredPartition } from './stored-partition.js';

/** Copies each room whole, under the keys that it has, so that its members' positions stay good. */
export async function copyRooms(
  sources: StoredPartition[],
  partitionOf: (room: string) => number,
  copier: Copier,
): Promise<void> {
  const totals = new Map<number, number>();
  for (const source of sources) {
    for await (const records of source.batches('rooms')) {
      for (const row of records) {
        const record = recordOf<RoomRecord>(row);
        const partition = partitionOf(record.name);
        totals.set(partition, (totals.get(partition) ?? 0) + bytesOf(record));
        await copier.put([partition], 'rooms', row);
        for await (const rows of source.batches('bodies', rowRange(record.log)))
          for (const one of rows) await copier.put([partition], 'bodies', one);
      }
    }
  }
  for (const [partition, bytes] of totals)
    await copier.put([partition], 'totals', { key: TOTAL_KEY, value: pack(bytes).toBytes() });
}
