import type { Socket } from 'node:net';

/** A peer that takes less of its backlog than this in `limits.outputStallMs` would need minutes for it. */
const MIN_PROGRESS = 0.01;

/** Node's own count of what is left of a write, which it uses for the same purpose. TLS has a TCP handle as parent. */
interface Handle {
  writeQueueSize?: number;
  _parent?: Handle;
}

const windows = new WeakMap<Socket, { since: number; askedAt: number; taken: number; backlog: number }>();

/** Whether the peer has taken next to nothing of its backlog, while this was asked again and again for `stallMs`. */
export function hasStoppedReading(socket: Socket, stallMs: number): boolean {
  const time = performance.now();
  const taken = takenFrom(socket);
  const window = windows.get(socket);
  // After a gap the server may itself have been too busy to write.
  if (
    window === undefined ||
    time - window.askedAt > stallMs ||
    taken - window.taken >= window.backlog * MIN_PROGRESS
  ) {
    windows.set(socket, { since: time, askedAt: time, taken, backlog: socket.writableLength });
    return false;
  }
  window.askedAt = time;
  return time - window.since >= stallMs;
}

/** `writableLength` falls only when a whole write has gone, which on a slow link is too seldom to go by. */
function takenFrom(socket: Socket): number {
  const handle = Reflect.get(socket, '_handle') as Handle | null;
  const dispatched = Reflect.get(socket, '_bytesDispatched') as number;
  return dispatched - ((handle?._parent ?? handle)?.writeQueueSize ?? 0);
}
