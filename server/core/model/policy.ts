import type { Span } from '../../../sdk/protocol/bytes.js';
import type { Failure } from '../../../sdk/protocol/errors.js';
import type { Keep } from '../../../sdk/protocol/rooms.js';
import type { CompiledEvent } from '../../schema/events.js';
import type { Consumer } from './consumer.js';
import type { Copy } from './copy.js';
import type { Message } from './message.js';
import type { Route } from './route.js';
import type { Service } from './service.js';

/** Hooks go async only when one of them returns a promise. */
export type Eventually<T> = T | Promise<T>;

/** Goes on at once, unless there is a promise to wait for. */
export function andThen<T, Result>(value: Eventually<T>, next: (value: T) => Eventually<Result>): Eventually<Result> {
  return value instanceof Promise ? value.then(next) : next(value);
}

export type DeliveryVerdict =
  | undefined
  | { is: 'changed'; body: Span; headers: Span | undefined }
  | { is: 'rejected'; reason: Failure }
  | { is: 'failed' };

/** How one copy ended. `by` is the id of the service that acknowledged it. */
export type Settlement =
  | { is: 'acknowledged'; by?: string; reason?: undefined }
  | { is: 'cleared'; by?: undefined; reason?: undefined }
  | { is: 'failed'; by?: undefined; reason: Failure };

/** Those that a reflex may choose for one copy: a list that serves for many copies, less the few that this one bars. */
export interface Choices {
  readonly copy: Copy;
  /** The available consumers whose schema accepts the copy. It is the same array for as long as they are the same. */
  readonly pool: readonly Consumer[];
  has(this: void, consumer: Consumer): boolean;
}

/** What reflexes have set for some rooms. With `events`, other events are refused. */
export interface RoomRules {
  readonly match: readonly string[];
  readonly keep: Partial<Keep> | undefined;
  readonly events: ReadonlyMap<string, CompiledEvent> | undefined;
}

/** All that the core asks of reflexes. No method throws or rejects. */
export interface Policy {
  /** Gives the reason to refuse an arriving message, or passes it, perhaps changed. No hook sees it twice. */
  screen(message: Message): Eventually<Failure | undefined>;
  /** Whether `choose` is worth asking. */
  chooses(route: Route): boolean;
  /** Names the consumer that a limited copy is to wait for, or leaves it to the dispatcher. */
  choose(choices: Choices): Eventually<Consumer | 'failed' | undefined>;
  /** Whether any reflex is shown the bodies of this route. */
  seesBodies(route: Route): boolean;
  /** Whether any reflex has a say in where or whether the copies of this route are delivered. */
  steers(route: Route): boolean;
  roomRules(room: string): RoomRules | undefined;
  allowsDirect(service: string | undefined, event: string): boolean;
  /** Whether a sender may be a stranger, who is not to see a handler's error. */
  readonly hidesErrors: boolean;
  readonly observers: {
    accepted(message: Message): void;
    refusedMessage(message: Message, reason: Failure): void;
    /** Comes while the copy still has its holder. */
    settled(copy: Copy, how: Settlement['is'], reason?: Failure): void;
  };
  /** Judges one copy that is about to leave. Its message's body is in memory. */
  inspect(copy: Copy, service: Service): Eventually<DeliveryVerdict>;
}
