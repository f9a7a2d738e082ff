import type { Identity } from './profile.js';
import type { Headers } from './types.js';

/** Who has published a message, or is in a room. */
export type Publisher = Pick<Identity, 'id' | 'name' | 'user'>;

export interface RoomMessage<Body = unknown> {
  id: string;
  room: string;
  event: string;
  from: Publisher;
  headers: Headers;
  body: Body;
  /** Its place in the room, for `after` and `before`. A transient message has none. */
  position: string | undefined;
  /** In milliseconds since 1970. */
  publishedAt: number;
}

export interface Published {
  id: string;
  /** A transient message has none. */
  position?: string;
}

export interface Member<Info = unknown> extends Pick<Identity, 'id' | 'user'> {
  info?: Info;
}

export interface MembersChange {
  /** `joined` is everybody. */
  reset?: true;
  /** Those who are new, or have new `info`. */
  joined: Member[];
  /** By id. */
  left: string[];
}

/** How much of its newest history a room keeps. Whichever is reached first applies. */
export interface Keep {
  messages: number;
  bytes: number;
  ms: number;
}

export interface JoinParams {
  /** A number of the client's choice, by which this membership is known. */
  join: number;
  room: string;
  after?: string;
  last?: number;
  info?: unknown;
  /** Whether to be told who is there. */
  members?: boolean;
  /** How many bytes of batches may be sent before `credit` allows more. Default: as many as the socket takes. */
  window?: number;
}

export interface HistoryOptions {
  /** The newest messages before this position. */
  before?: string | undefined;
  /** The oldest messages after this position. */
  after?: string | undefined;
  /** Default 50, and at most 1,000. */
  limit?: number;
}

/** A room as an administrator sees it. */
export interface RoomInfo {
  room: string;
  members: number;
  /** What its log takes in the store, with any expired messages that are yet to be deleted. */
  messages: number;
  bytes: number;
  /** Of its newest stored message, in milliseconds since 1970. */
  publishedAt?: number;
  keep: Keep;
}

export const MAX_JOINS = 1000;
export const MAX_INFO_BYTES = 1024;

/** Numbers count a room's stored messages. The term tells apart those that are used again, as after a restore. */
export const formatPosition = (term: string, number: number): string => `${term}.${number}`;

export function applyMembersChange(members: Map<string, Member>, { reset, joined, left }: MembersChange): void {
  if (reset) members.clear();
  for (const id of left) members.delete(id);
  for (const member of joined) members.set(member.id, member);
}
