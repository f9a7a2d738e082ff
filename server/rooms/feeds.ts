import { setImmediate } from 'node:timers/promises';
import { Semaphore } from '../base/semaphore.js';
import type { LogPage, LogQuery } from '../core/rooms/reader.js';
import { Feed } from './feed.js';
import type { RoomInspector, RoomSource } from './types.js';

/** Bounds the memory for pages when thousands catch up at once. */
const READS_AT_ONCE = 8;
const NEVER = new AbortController().signal;

/** The rooms that have members on this server. */
export class Feeds {
  /** Since the server started. `deliveries` counts a message once for each member. */
  readonly counts = { deliveries: 0, gaps: 0 };
  joins = 0;
  readonly #byName = new Map<string, { feed: Feed; users: number }>();
  readonly #reads = new Semaphore(READS_AT_ONCE);

  constructor(
    readonly source: RoomSource,
    readonly inspector: RoomInspector,
  ) {}

  get size(): number {
    return this.#byName.size;
  }

  /** The room is followed until each who has asked for it has called its `release`. */
  acquire(namespace: string, room: string): [Feed, release: () => void] {
    const name = JSON.stringify([namespace, room]);
    const entry = this.#byName.get(name) ?? { feed: new Feed(this.source, this.inspector, namespace, room), users: 0 };
    this.#byName.set(name, entry);
    entry.users++;
    this.joins++;
    const release = () => {
      this.joins--;
      if (--entry.users > 0) return;
      this.#byName.delete(name);
      entry.feed.stop();
    };
    return [entry.feed, release];
  }

  read(namespace: string, query: LogQuery): Promise<LogPage> {
    const from = { peer: { address: 'in-process', namespace }, signal: NEVER };
    // The embedded store answers within the task, so nothing else would get a turn.
    return this.#reads.run(() => setImmediate().then(() => this.source.calls.readRoom(from, query)));
  }
}
