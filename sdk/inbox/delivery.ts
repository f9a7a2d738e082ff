import type { RunningMessage, StepOptions } from '../contract.js';
import type { Span } from '../protocol/bytes.js';
import { encode } from '../protocol/encode.js';
import { type Failure, ReflexError } from '../protocol/errors.js';
import type { Heading } from '../protocol/operations.js';
import type { Profile } from '../protocol/profile.js';
import type { Headers, Sender } from '../protocol/types.js';
import type { DeliveryChannel } from './delivery-channel.js';
import type { Origin } from './handled.js';

/** One route by which mail reaches this client. */
export interface InboundRoute {
  heading: Heading;
  origin: Origin;
  channel: DeliveryChannel;
}

export type StepRunner = (
  name: string,
  to: Profile,
  event: string,
  body?: unknown,
  options?: StepOptions,
) => Promise<unknown>;

/** Short, since nothing cancels its timer, which must not keep a closed client's process alive. */
const WAITING_SIGN_MS = 250;

/** One delivery of a message. */
export class Delivery {
  headers: Span | undefined = undefined;
  body: Span | undefined = undefined;
  expiresAt = 0;
  /** Gives its place among the running messages back. Set while it has one. */
  release: (() => void) | undefined = undefined;
  /** The server has taken it back, so there is nobody to answer. */
  revoked = false;
  /** Deliveries of the same id that came while this one ran, and wait for its end. */
  repeats: Delivery[] | undefined = undefined;
  /** Made at its handler's first step. */
  step: StepRunner | undefined = undefined;
  #abort: AbortController | undefined = undefined;

  constructor(
    readonly route: InboundRoute,
    public tag: number,
    readonly seq: number,
    readonly attempt: number,
  ) {}

  get id(): string {
    return this.route.origin.of(this.seq);
  }

  /** After a reconnect it is known by the tag of its newest delivery. */
  get current(): Delivery {
    return this.repeats?.at(-1) ?? this;
  }

  /** Made on demand: it costs more than the rest of a delivery. */
  get signal(): AbortSignal {
    return (this.#abort ??= new AbortController()).signal;
  }

  abort(reason: Failure): void {
    (this.#abort ??= new AbortController()).abort(ReflexError.from(reason));
  }

  /** With no value it is only a sign of life. */
  progress(value?: unknown): void {
    const { tag, route } = this.current;
    const { session } = route.channel;
    if (value !== undefined && encode(value, 'progress').length > session.welcome.limits.headerBytes)
      throw new ReflexError('TOO_LARGE', "progress is over the server's limits.headerBytes");
    if (route.channel.open) session.tell('progress', { tag, value });
  }

  /** Gives signs of life for as long as it has its place and is wanted. */
  keepAlive(everyMs: number): void {
    const { release } = this;
    const timer = setInterval(() => this.progress(), everyMs);
    this.signal.addEventListener('abort', () => clearInterval(timer));
    this.release = () => {
      clearInterval(timer);
      release?.();
    };
  }

  /** Gives signs of life for a delivery that waits here behind a run that its server no longer counts. */
  keepAliveWhile(waits: () => boolean): void {
    const { aliveMs } = this.route.heading;
    if (aliveMs === undefined || !waits()) return;
    this.progress();
    setTimeout(() => this.keepAliveWhile(waits), Math.min(aliveMs, WAITING_SIGN_MS));
  }

  revoke(reason: Failure): void {
    this.revoked = true;
    this.abort(reason);
    this.vacate();
  }

  vacate(): void {
    const release = this.release;
    this.release = undefined;
    release?.();
  }
}

export class HandlerMessage implements RunningMessage {
  declare readonly id: string;
  declare readonly event: string;
  declare readonly to: Profile;
  declare readonly from: Sender;
  declare readonly headers: Headers;
  declare readonly body: unknown;
  declare readonly attempt: number;
  declare readonly server: string;
  readonly #delivery: Delivery;

  constructor(delivery: Delivery, headers: Headers, body: unknown) {
    const { heading, channel } = delivery.route;
    this.#delivery = delivery;
    this.id = delivery.id;
    this.event = heading.event;
    this.to = heading.to;
    this.from = heading.from;
    this.headers = headers;
    this.body = body;
    this.attempt = delivery.attempt;
    this.server = channel.serverName;
  }

  get signal(): AbortSignal {
    return this.#delivery.signal;
  }

  get progress(): (value?: unknown) => void {
    return (value) => this.#delivery.progress(value);
  }

  get step(): RunningMessage['step'] {
    const delivery = this.#delivery;
    const step: StepRunner = (...args) =>
      (delivery.step ??= delivery.route.channel.inbox.stepRunner(delivery))(...args);
    return step as RunningMessage['step'];
  }
}
