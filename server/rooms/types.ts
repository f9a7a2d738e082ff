// What the members' side of rooms needs of the layers above it.
import type { Batch } from '../../sdk/protocol/batch.js';
import type { Link } from '../core/model/link.js';
import type { DeliveryVerdict, Eventually } from '../core/model/policy.js';
import type { Service } from '../core/model/service.js';
import type { Follower, Following } from '../core/rooms/audience.js';
import type { LogPage, LogQuery } from '../core/rooms/reader.js';

/** Where the logs are: in this server's partition, or anywhere in its cluster. */
export interface RoomSource {
  follow(namespace: string, room: string, follower: Follower): Following;
  readonly calls: {
    readRoom(
      from: { peer: { address: string; namespace: string }; signal: AbortSignal },
      query: LogQuery,
    ): Eventually<LogPage>;
  };
}

/** The reflexes' `onDeliver`, as it concerns rooms. */
export interface RoomInspector {
  inspects(room: string, batch: Batch): boolean;
  /** Judges one of the batch's messages for one member. */
  inspect(room: string, batch: Batch, index: number, service: Service): Eventually<DeliveryVerdict>;
}

export interface RoomLink extends Pick<Link, 'notify' | 'congested'> {
  deliverBatch(join: number, room: string, batch: Batch): void;
}

/** A connection, as its memberships know it. */
export interface RoomClient {
  readonly link: RoomLink;
  readonly service: Service;
  /** Throws or rejects unless it may join the room now. */
  requireJoin(operation: string, room: string): Eventually<void>;
}
