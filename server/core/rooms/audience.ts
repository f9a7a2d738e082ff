import type { Batch } from '../../../sdk/protocol/batch.js';
import type { Failure } from '../../../sdk/protocol/errors.js';
import type { Member, MembersChange } from '../../../sdk/protocol/rooms.js';

/** A server that has members of a room. No method is called before `follow` has returned, nor after `onLost`. */
export interface Follower {
  /** Comes first. Every batch behind this position follows. */
  onHead(position: string): void;
  onBatch(batch: Batch): void;
  onMembers(change: MembersChange): void;
  /** The room's partition has gone, or cannot read its store. */
  onLost(reason: Failure): void;
}

/** A follower's way back. It may be used from `onHead` on. */
export interface Following {
  /** Says that somebody is in the room at that server, or with no `member` that they have gone. */
  announce(id: string, member: Member | undefined): void;
  stop(): void;
}

/** Changes of presence are gathered for this long. After a takeover that is also the other servers' time to return. */
const PRESENCE_MS = 400;

/** The servers that follow one room, and who is in it at each. */
export class Audience {
  readonly #followers = new Map<Follower, Map<string, Member>>();
  /** What the followers are yet to be told: the ids that have changed, and the whole list for those that are new. */
  #news: { ids: Set<string>; newcomers: Set<Follower>; timer: NodeJS.Timeout } | undefined;

  get isEmpty(): boolean {
    return this.#followers.size === 0;
  }

  /** One who is between two servers shows once. */
  get members(): Map<string, Member> {
    return new Map([...this.#followers.values()].flatMap((members) => [...members]));
  }

  add(follower: Follower): void {
    this.#followers.set(follower, new Map());
    this.#gather().newcomers.add(follower);
  }

  delete(follower: Follower): void {
    for (const id of this.#followers.get(follower)?.keys() ?? []) this.#gather().ids.add(id);
    this.#followers.delete(follower);
    if (!this.isEmpty) return;
    clearTimeout(this.#news?.timer);
    this.#news = undefined;
  }

  announce(follower: Follower, id: string, member: Member | undefined): void {
    const members = this.#followers.get(follower);
    if (members === undefined) return;
    if (member === undefined) members.delete(id);
    else members.set(id, member);
    this.#gather().ids.add(id);
  }

  deliver(batch: Batch): void {
    for (const follower of this.#followers.keys()) follower.onBatch(batch);
  }

  close(reason: Failure): void {
    for (const follower of this.#followers.keys()) {
      this.delete(follower);
      follower.onLost(reason);
    }
  }

  #gather() {
    return (this.#news ??= {
      ids: new Set(),
      newcomers: new Set(),
      timer: setTimeout(() => this.#tell(), PRESENCE_MS),
    });
  }

  #tell(): void {
    const { ids, newcomers } = this.#news!;
    const lists = [...this.#followers.values()];
    const change: MembersChange = { joined: [], left: [] };
    this.#news = undefined;
    for (const id of ids) {
      const member = lists.findLast((members) => members.has(id))?.get(id);
      if (member === undefined) change.left.push(id);
      else change.joined.push(member);
    }
    for (const follower of this.#followers.keys()) {
      if (newcomers.has(follower)) follower.onMembers({ reset: true, joined: [...this.members.values()], left: [] });
      else if (ids.size > 0) follower.onMembers(change);
    }
  }
}
