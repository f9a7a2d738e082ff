import type { ProfileFields } from './protocol/profile.js';
import type { Envelope, EventSettings, Extras, RouteOptions } from './protocol/types.js';

/**
 * A contract names each service's events with their bodies and replies:
 * `interface Shop { billing: { charge: { body: { amount: number }; reply: { ok: boolean } } } }`.
 * Without one, any name is allowed and bodies are `unknown`.
 */
export type AnyContract = Record<string, Record<string, { body: unknown; reply: unknown }>>;

/** The events of the service that `To` names, or of every service when it names none exactly. */
export type EventsOf<Contract, To> = To extends keyof Contract
  ? Contract[To]
  : To extends { name: infer Name }
    ? EventsOf<Contract, Name>
    : To extends `${infer Name extends keyof Contract & string}/${string}`
      ? Contract[Name]
      : Contract[keyof Contract];

/** A name of the contract also stands for the names under it, as `web` does for `web/ada`. */
export type NameOrUnder<Name> = (Name & string) | `${Name & string}/${string}`;

export type EventName<Events> = Events extends unknown ? keyof Events & string : never;

type Part<Events, Event, Key extends string> = Events extends unknown
  ? Event extends keyof Events
    ? Key extends keyof Events[Event]
      ? Events[Event][Key]
      : void
    : never
  : never;

export type BodyOf<Events, Event> = Part<Events, Event, 'body'>;
export type ReplyOf<Events, Event> = Part<Events, Event, 'reply'>;

/** Offers the contract's names as completions, and still allows any profile. */
export type To<Contract> = NameOrUnder<keyof Contract> | `${string}*${string}` | ProfileFields;

declare const reply: unique symbol;

/** A string. The one that `submit` gives also tells the compiler what `result` resolves to. */
export type JobId<Reply = unknown> = string & { readonly [reply]?: { is: Reply } };

export interface Message<Body = unknown> extends Envelope {
  body: Body;
  /** The name of the server that delivered it. */
  server: string;
}

export interface RunningMessage<Body = unknown, Contract = AnyContract> extends Message<Body> {
  /** Aborts when the handler's time is up, the server has taken the message back, the caller gives up, or the service closes without waiting. */
  readonly signal: AbortSignal;
  /** Tells its sender, `result()` and `status()` how far it has got. It counts as a sign of life. */
  readonly progress: (value?: unknown) => void;
  /** Submits a job once for this message and `name`, however often its handler runs, and resolves to its result. */
  readonly step: <const A extends To<Contract>, E extends EventName<EventsOf<Contract, A>>>(
    name: string,
    to: A,
    event: E,
    body: BodyOf<EventsOf<Contract, A>, E>,
    options?: StepOptions,
  ) => Promise<ReplyOf<EventsOf<Contract, A>, E>>;
}

export interface PulledMessage<Body = unknown, Reply = unknown> extends Message<Body> {
  /** Resolves once the server has recorded it. A request's sender gets `reply`. */
  ack(reply?: Reply): Promise<void>;
  /** Counts a failed attempt. An error with `retryable: false` makes it the last. */
  nack(reason?: string | Error): Promise<void>;
}

/** A union that narrows by `event`. */
export type PulledFrom<Events, Event> = Event extends string
  ? PulledMessage<BodyOf<Events, Event>, ReplyOf<Events, Event>> & { event: Event }
  : never;

/** Where no reply is declared, nobody reads what a handler returns. */
type Returned<Reply> = [Reply] extends [void] ? unknown : Reply | Promise<Reply>;

type Handler<Body, Reply, Contract> = (
  this: void,
  body: Body,
  message: RunningMessage<Body, Contract>,
) => Returned<Reply>;

/** A method, whose parameters are checked loosely: with no contract, a handler may say what type its body has. */
interface Claiming<Reply, Contract> {
  handler(this: void, body: unknown, message: RunningMessage<unknown, Contract>): Returned<Reply>;
}

export interface EventOptions<Body = unknown, Reply = unknown, Contract = AnyContract> extends EventSettings {
  /** Returning acknowledges, and answers a request. Without a handler, messages wait for `get()`. */
  handler?: unknown extends Body ? Claiming<Reply, Contract>['handler'] : Handler<Body, Reply, Contract>;
}

export type EventTable<Events, Contract = AnyContract> = {
  [Event in keyof Events]?: EventOptions<BodyOf<Events, Event>, ReplyOf<Events, Event>, Contract>;
};

export interface SendOptions extends Omit<RouteOptions, 'keepMs' | 'direct'>, Omit<Extras, 'step'> {
  /** Gets what the handler gives to `progress()`: while the call waits for it, or for a job until that ends. */
  onProgress?: (value: unknown) => void;
  /** Not started later than this long after the call. */
  ttlMs?: number;
  /** Fails the call with ABORTED, and withdraws the message if it still waits. */
  signal?: AbortSignal;
}

export interface SubmitOptions extends Omit<SendOptions, 'copies'>, Pick<RouteOptions, 'keepMs'> {}

export type StepOptions = Omit<SubmitOptions, 'until' | 'signal' | 'idempotencyKey'>;

export interface RequestOptions extends Omit<SendOptions, 'copies' | 'until'>, Pick<RouteOptions, 'direct'> {
  /** Counted from the call. Default 30 s, or an hour with `aliveMs`. */
  timeoutMs?: number;
}
