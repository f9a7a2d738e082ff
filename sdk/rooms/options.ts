import type { BodyOf, EventName, SendOptions } from '../contract.js';
import type { ReflexError } from '../protocol/errors.js';
import type { Member, RoomMessage } from '../protocol/rooms.js';

/** A method, whose parameters are checked loosely: with no contract, a listener may say what type its body has. */
interface Claiming {
  listener(this: void, body: unknown, message: RoomMessage): unknown;
}

/** One that returns a promise holds up its room, for this join only. */
export type RoomListener<Body = unknown> = unknown extends Body
  ? Claiming['listener']
  : (body: Body, message: RoomMessage<Body>) => unknown;

/** A union that narrows by `event`. */
export type MessageOf<Events, Event = EventName<Events>> = Event extends string
  ? RoomMessage<BodyOf<Events, Event>> & { event: Event }
  : never;

export interface JoinOptions<Events = Record<string, { body: unknown }>, Info = unknown> {
  /** Begin with this many of the newest stored messages. By default, only what is new. */
  last?: number;
  /** Begin behind this position. */
  after?: string | undefined;
  /** By event. `'*'` takes those that have no listener of their own. */
  events?: { [Event in EventName<Events>]?: RoomListener<BodyOf<Events, Event>> } & { '*'?: RoomListener };
  /** Messages were missed and are no longer kept. The room goes on from its oldest. */
  onGap?: () => unknown;
  /** Gets everybody who is there, at first and after each change. */
  onMembers?: (members: Member<Info>[]) => unknown;
  /** The server has ended this membership. */
  onRemoved?: (reason: ReflexError) => unknown;
  /** What other members see, beside `id` and `user`. At most 1 KiB. */
  info?: Info;
  /** Aborting leaves, also before `join` has resolved. */
  signal?: AbortSignal;
}

export interface PublishOptions extends Pick<SendOptions, 'headers' | 'idempotencyKey' | 'excludeSelf' | 'signal'> {
  /** A transient message is not kept, and is dropped for a member that is behind. */
  delivery?: 'guaranteed' | 'transient';
}

export interface Room {
  readonly name: string;
  /** How far its listeners have got. A later join goes on from here with `after`. */
  readonly position: string;
  /** No listener is called once this has been. */
  leave(): Promise<void>;
}
