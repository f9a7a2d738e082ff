import { Span } from '../../../sdk/protocol/bytes.js';
import { failure, type Failure, toFailure } from '../../../sdk/protocol/errors.js';
import { pack, unpack } from '../../../sdk/protocol/frames.js';
import { randomSecret } from '../../../sdk/protocol/ids.js';
import type { Keep } from '../../../sdk/protocol/rooms.js';
import { digest } from '../../base/digest.js';
import type { Committer, Contributor } from '../../store/committer.js';
import type { Change } from '../../store/journal.js';
import type { Runtime } from '../model/runtime.js';
import type { DamagedRows } from '../persistence/damage.js';
import type { Follower, Following } from './audience.js';
import {
  bytesOf,
  decodeRecord,
  DEFAULT_KEEP,
  emptyRecord,
  positionAt,
  recordKey,
  type RoomRecord,
  TOTAL_KEY,
} from './record.js';
import { Room, type Terms } from './room.js';

/** With more rooms than this in memory, one that falls idle leaves at once and not at the next sweep. */
const MANY_ROOMS = 4096;

const GONE = failure('DISCONNECTED', "the room's partition has stopped");

interface Deps extends Runtime {
  readonly committer: Committer;
  readonly damaged: DamagedRows;
  readonly storeId: string;
  readonly trimmer: { grown(room: Room): void };
}

/** Cheaper than the key of its record, and as unambiguous. */
const nameOf = (namespace: string, name: string) => `${namespace.length} ${namespace}${name}`;

/** The rooms of a partition: reads those that are in use into memory, and commits what changes in them. */
export class Rooms implements Contributor {
  /** What all rooms take in the store, and what has been accepted since the last commit began. */
  savedBytes = 0;
  unsavedBytes = 0;
  /** Stands for the store in the positions of empty rooms. */
  store = '';
  readonly terms = newTerms();
  /** Called when the next commit has ended, however it has. */
  readonly afterCommit: (() => void)[] = [];
  readonly #loaded = new Map<string, Room>();
  readonly #loading = new Map<string, Promise<Room>>();
  #changed = new Set<Room>();

  constructor(readonly deps: Deps) {}

  get loaded(): Iterable<Room> {
    return this.#loaded.values();
  }

  async restore(): Promise<void> {
    const { committer, damaged, storeId } = this.deps;
    const [total] = await committer.journal.read('totals', [TOTAL_KEY]);
    this.store = digest(storeId).slice(0, 8);
    if (total !== undefined)
      this.savedBytes = damaged.parse('totals', TOTAL_KEY, total, (bytes) => Number(unpack(Span.of(bytes)))) ?? 0;
  }

  /** One that is in memory. */
  find(namespace: string, name: string): Room | undefined {
    return this.#loaded.get(nameOf(namespace, name));
  }

  /** Brings a room into memory, where it stays until a sweep finds it idle. Rejects if the store cannot be read. */
  load(namespace: string, name: string): Promise<Room> {
    const id = nameOf(namespace, name);
    const loading = this.#loading.get(id) ?? this.#read(namespace, name).finally(() => this.#loading.delete(id));
    this.#loading.set(id, loading);
    return loading;
  }

  async use<T>(namespace: string, name: string, work: (room: Room) => T | Promise<T>): Promise<T> {
    let room;
    while ((room = this.find(namespace, name)) === undefined) await this.load(namespace, name);
    room.users++;
    room.isRecent = true;
    try {
      return await work(room);
    } finally {
      room.users--;
      this.#release(room);
    }
  }

  follow(namespace: string, name: string, follower: Follower): Following {
    let followed: Room | undefined;
    let isStopped = false;
    const begin = (room: Room) => {
      if (isStopped) return;
      if (this.deps.stopped) return follower.onLost(GONE);
      (followed = room).audience.add(follower);
      follower.onHead(this.positionAt(room.record, room.record.head.number));
    };
    Promise.resolve()
      .then(() => this.use(namespace, name, begin))
      .catch((error: unknown) => isStopped || follower.onLost(toFailure(error)));
    return {
      announce: (id, member) => followed?.audience.announce(follower, id, member),
      stop() {
        isStopped = true;
        followed?.audience.delete(follower);
      },
    };
  }

  positionAt(record: RoomRecord, number: number): string {
    return positionAt(record, number, this.store);
  }

  /** A room remembers its own, so that removing a setting deletes no history. */
  keepOf({ name, keep }: RoomRecord): Keep {
    const set = this.deps.policy.roomRules(name)?.keep;
    return set === undefined ? keep : { ...DEFAULT_KEEP, ...set };
  }

  /** Has the next commit write its record, and the messages that wait in it. */
  touch(room: Room): void {
    this.#changed.add(room);
    this.deps.committer.request();
  }

  contribute(batch: Change[]): (error: Failure | undefined) => void {
    const rooms = [...this.#changed];
    let total = this.savedBytes;
    const endings = rooms.map((room) => {
      const [record, end] = room.write(batch, this.keepOf(room.record));
      total = Math.max(0, total + bytesOf(record) - room.savedBytes);
      return end;
    });
    const [bytes, callbacks] = [this.unsavedBytes, this.afterCommit.splice(0)];
    if (rooms.length > 0) {
      this.#changed = new Set();
      batch.push({ table: 'totals', key: TOTAL_KEY, value: total === 0 ? undefined : pack(total).toBytes() });
    }
    return (error) => {
      this.unsavedBytes -= bytes;
      for (const end of endings) end(error === undefined);
      for (const callback of callbacks) callback();
      if (error !== undefined) return this.#failed(rooms);
      this.savedBytes = total;
      for (const room of rooms) {
        this.deps.trimmer.grown(room);
        this.#release(room);
      }
    };
  }

  sweep(): void {
    for (const room of this.#loaded.values()) {
      if (!room.isRecent) this.#dropIfIdle(room);
      room.isRecent = false;
    }
  }

  close(): void {
    for (const room of this.#loaded.values()) room.audience.close(GONE);
  }

  #failed(rooms: Room[]): void {
    for (const room of rooms) this.#changed.add(room);
    // As `Lanes` does, for the sends that came during the failed commit.
    if (!this.deps.committer.withoutBodies) return;
    for (const room of this.#changed) room.withdraw();
    this.unsavedBytes = 0;
  }

  #release(room: Room): void {
    if (this.#loaded.size > MANY_ROOMS) this.#dropIfIdle(room);
  }

  #dropIfIdle(room: Room): void {
    if (room.isIdle && !this.#changed.has(room)) this.#loaded.delete(nameOf(room.record.namespace, room.record.name));
  }

  /** A room whose record is damaged begins anew, and its members are told of a gap. */
  async #read(namespace: string, name: string): Promise<Room> {
    const { committer, damaged } = this.deps;
    const key = recordKey(namespace, name);
    const [value] = await committer.journal.read('rooms', [key]);
    const record = value && damaged.parse('rooms', key, value, decodeRecord);
    const room = new Room(key, record ?? emptyRecord(namespace, name));
    this.#loaded.set(nameOf(namespace, name), room);
    return room;
  }
}

function newTerms(): Terms {
  const owner = randomSecret().slice(0, 12);
  let count = 0;
  return { isOwn: (term) => term.startsWith(owner), next: () => owner + (count++).toString(36) };
}
