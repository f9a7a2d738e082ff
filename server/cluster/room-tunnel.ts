// How an edge follows a room in another server's partition: through a tunnel of its own, whatever its number of members.
import { Batch } from '../../sdk/protocol/batch.js';
import { Reader, Span, Writer } from '../../sdk/protocol/bytes.js';
import { failure } from '../../sdk/protocol/errors.js';
import { pack, unpack } from '../../sdk/protocol/frames.js';
import type { MembersChange } from '../../sdk/protocol/rooms.js';
import type { Follower, Following } from '../core/rooms/audience.js';
import type { Rooms } from '../core/rooms/rooms.js';
import type { RemoteServer, TunnelEnd, TunnelEvents } from './link.js';
import type { FollowRequest } from './tunnel.js';

/** The first byte of a frame from the partition. One from the edge is always an announcement. */
const Frame = { Head: 1, Batch: 2, Members: 3 } as const;

const NO_LEASE = 'this server has no lease in its cluster';

/** What an edge needs of its cluster. */
interface Way {
  readonly membership: { isLeased(): boolean };
  ownerOf(partition: number): RemoteServer | undefined;
}

const writer = new Writer(64 * 1024);

function send(end: TunnelEnd, kind: number, value: Span): void {
  writer.byte(kind);
  writer.span(value);
  end.send(writer.take().toBytes());
}

/** The edge's end. With no owner, the follower is told that it is lost. */
export function followThrough(cluster: Way, request: FollowRequest, follower: Follower): Following {
  let isOpen = true;
  const onClose = (reason: string) => {
    if (isOpen) follower.onLost(failure('DISCONNECTED', reason));
    isOpen = false;
  };
  const onFrame = (frame: Uint8Array) => {
    if (!isOpen) return;
    // A server that wakes from a pause may have been left out of a `recheck`, and must pass nothing on.
    if (!cluster.membership.isLeased()) {
      end!.close(NO_LEASE);
      return onClose(NO_LEASE);
    }
    const reader = new Reader(Span.of(frame));
    const [kind, value] = [reader.byte(), reader.span()];
    if (kind === Frame.Batch) follower.onBatch(Batch.read(value));
    else if (kind === Frame.Head) follower.onHead(unpack(value) as string);
    else follower.onMembers(unpack(value) as MembersChange);
  };
  const end = cluster.ownerOf(request.partition)?.open(request, { onFrame, onClose });
  if (end === undefined) queueMicrotask(() => onClose('its partition has no owner'));
  return {
    announce: (id, member) => end!.send(pack(member === undefined ? [id] : [id, member]).toBytes()),
    stop() {
      isOpen = false;
      end?.close('its last member has gone');
    },
  };
}

/** The partition's end. What it sends is on disk, so that holds even if this server has just lost its lease. */
export function acceptFollower(rooms: Rooms, { namespace, room }: FollowRequest, end: TunnelEnd): TunnelEvents {
  const following = rooms.follow(namespace, room, {
    onHead: (position) => send(end, Frame.Head, pack(position)),
    onBatch: (batch) => send(end, Frame.Batch, batch.span),
    onMembers: (change) => send(end, Frame.Members, pack(change)),
    onLost: ({ message }) => end.close(message),
  });
  return {
    onFrame: (frame) => following.announce(...(unpack(Span.of(frame)) as Parameters<Following['announce']>)),
    onClose: () => following.stop(),
  };
}
