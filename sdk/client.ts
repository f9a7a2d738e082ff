import { nodeOnly } from '#node-only';
import { platform } from '#platform';
import { onAbort } from './base/abort.js';
import { Emitter } from './base/emitter.js';
import { Conditions, MAX_TIMER_MS, now, within } from './base/time.js';
import { fetchToken, keepRenewing } from './credentials.js';
import { Inbox } from './inbox/inbox.js';
import { rebind } from './pull.js';
import { checkSignal, declarationOf, locationOf, type UntypedOptions } from './options.js';
import { DurableArea } from './outbox/durable.js';
import { Outbox } from './outbox/outbox.js';
import type { Pending } from './outbox/pending.js';
import { failure, type Failure, messageOf, ReflexError, toFailure } from './protocol/errors.js';
import { pack, unpack } from './protocol/frames.js';
import { randomSecret } from './protocol/ids.js';
import type { Hello, Notices } from './protocol/operations.js';
import { withoutSecrets } from './protocol/servers-list.js';
import {
  type Declaration,
  DEFAULT_HANDLER_TIMEOUT_MS,
  type DisconnectMode,
  type Undeliverable,
} from './protocol/types.js';
import { Joins } from './rooms/joins.js';
import type { ServerInfo, Session, SessionListener } from './session.js';
import { stepRunner } from './steps.js';
import { Connector, type ConnectorOwner } from './transport/connector.js';
import { listOf, readServers } from './transport/servers.js';
import type { Dial } from './transport/socket.js';
import { Watches } from './watches.js';

export type State =
  | { is: 'connecting'; reason?: Failure }
  | { is: 'open'; server: ServerInfo }
  | { is: 'idle' }
  | { is: 'closed'; reason: Failure };

export interface ServiceEvents {
  state: State;
  /** A message that this service sent was accepted, and then could not be delivered. */
  undeliverable: Undeliverable;
  /** A sticky session that this service had is over, so what it keeps for it can go. */
  sessionEnded: Notices['sessionEnded'];
  /** A failure that no call is there to throw: a handler's, a refused token, a takeover. */
  error: ReflexError;
}

export interface CloseOptions {
  /** How long running handlers, requests and unconfirmed sends get to finish. Default 30 s. */
  timeoutMs?: number;
  disconnect?: DisconnectMode;
}

const LEAVE_TIMEOUT_MS = 2000;

/** Ages cannot order two clients of one program that start in the same instant, so their ids do. */
let program: string | undefined;
let clients = 0;

/** The life of one client: joins its connector, outbox and inbox, from the first connect to the close. */
export class Client implements ConnectorOwner {
  readonly events = new Emitter<ServiceEvents>();
  readonly conditions = new Conditions();
  readonly watches = new Watches();
  readonly joins = new Joins((error) => this.#reportAloud(error, error));
  readonly inbox: Inbox;
  readonly outbox: Outbox;
  readonly connector: Connector;
  state: State = { is: 'connecting' };
  /** The primary session, or the last one while there is none. */
  latest!: Session;
  durable: DurableArea | undefined;
  declaration: Declaration;
  readonly #process = { id: `${randomSecret()}#${(program ??= randomSecret())}#${++clients}`, startedAt: now() };
  #stopListening: ((() => void) | undefined)[] = [];
  #idleTimer: ReturnType<typeof setInterval> | undefined;
  #busy = false;
  #closing: Promise<void> | undefined;
  #released: Promise<void> | undefined;

  constructor(
    public options: UntypedOptions,
    dial: Dial,
  ) {
    const { maxMessages = 1_000_000, maxBytes = 256 * 1024 * 1024 } = options.outbox ?? {};
    this.outbox = new Outbox({ maxMessages, maxBytes }, this.conditions);
    const steps = stepRunner.bind(undefined, this);
    this.inbox = new Inbox(this.conditions, steps, (delivery, cause) => {
      const failed = `the handler of "${delivery.route.heading.event}" failed on ${delivery.id}`;
      const error = new ReflexError('HANDLER_FAILED', `${failed}: ${messageOf(cause)}`, { cause });
      this.#reportAloud(error, '%s, attempt %d:', failed, delivery.attempt, cause);
    });
    this.connector = new Connector(dial, options, this);
    this.declaration = this.declare(options);
  }

  get connectTimeoutMs(): number {
    return this.options.connectTimeoutMs ?? 5000;
  }

  /** Takes `options` as the declaration from now on. Telling the servers is the caller's part. */
  declare(options: UntypedOptions): Declaration {
    const declaration = unpack(pack({ machine: platform.machine, ...declarationOf(options) })) as Declaration;
    for (const [event, settings] of Object.entries(options.events ?? {})) {
      const changed = this.declaration === undefined || settings !== this.options.events?.[event];
      if (changed && settings?.handler !== undefined) this.inbox.setHandler(event, settings);
    }
    this.options = options;
    return (this.declaration = declaration);
  }

  async open(): Promise<void> {
    try {
      await this.#openDurableArea();
      const { direct, signal } = this.options;
      if (direct) this.inbox.direct = await nodeOnly.openDirectPort?.(direct === true ? {} : direct);
      if (signal !== undefined) checkSignal(signal);
      this.#stopListening = [signal && onAbort(signal, this.#abort), platform.watchPage?.(this.#freeze, this.#thaw)];
      this.connector.start();
      await this.session();
    } catch (error) {
      this.#end(toFailure(error));
      await this.#released;
      throw error;
    }
    const { idleMs } = this.options;
    if (idleMs !== undefined) this.#idleTimer = setInterval(() => this.#dropIfIdle(), Math.min(idleMs, MAX_TIMER_MS));
  }

  /** Notes a call, and restores a connection that was dropped for being idle. */
  wake(): void {
    this.#busy = true;
    if (this.state.is !== 'idle') return;
    this.#setState({ is: 'connecting' });
    this.connector.start();
  }

  /** The primary session, waiting a bounded time for there to be one. */
  async session(): Promise<Session> {
    this.wake();
    const timeoutMs = this.connectTimeoutMs;
    if (this.state.is === 'connecting') await this.conditions.within(timeoutMs, () => this.state.is !== 'connecting');
    if (this.state.is === 'closed') throw ReflexError.from(this.state.reason);
    if (this.connector.primary !== undefined) return this.connector.primary;
    const failures = [...this.connector.failures];
    const causes =
      failures.map(([where, { message }]) => `${withoutSecrets(where)}: ${message}`).join('; ') || 'none answered';
    const code = failures.find(([, { code }]) => code !== 'DISCONNECTED' && code !== 'NOT_NEEDED')?.[1].code;
    const advice = code === undefined ? ' Check that one is running there.' : '';
    const message = `no server could be reached within ${timeoutMs} ms (${causes}).${advice}`;
    throw new ReflexError(code ?? 'DISCONNECTED', message, { retryable: true });
  }

  close(options: CloseOptions): Promise<void> {
    return (this.#closing ??= this.#close(options));
  }

  /** Ends at once and tells no server, as a crash would. */
  abandon(reason: Failure): void {
    this.#end(reason);
  }

  receives(): boolean {
    return Object.keys(this.declaration.events!).length > 0;
  }

  token(): Promise<string | undefined> {
    return fetchToken(this.options.token).catch((error: unknown) => {
      this.#report(error);
      throw error;
    });
  }

  hello(): Hello {
    const { id, startedAt } = this.#process;
    const process = { id, ageMs: Math.round(now() - startedAt) };
    return {
      service: { ...this.declaration, directPort: this.inbox.direct?.port },
      secret: this.durable?.secret ?? id,
      process,
      fresh: this.outbox.fresh && !this.durable,
    };
  }

  attach(session: Session): SessionListener | undefined {
    if (!this.#accepts(session)) return undefined;
    const { inbox, outbox } = this;
    const channel = inbox.attach(session);
    const stopRenewing = keepRenewing(session, this.options.token, this.#report);
    outbox.greet(session);
    if (this.#closing !== undefined) session.tell('drain', {});
    return {
      onDelivery: (kind, reader) => {
        this.#busy = true;
        inbox.read(channel, kind, reader);
      },
      joins: this.joins,
      onConfirm: (upTo) => outbox.confirm(session, upTo),
      onOutcome: (seq, outcome) => outbox.outcome(session, seq, outcome),
      onReply: (seq, body) => outbox.reply(session, seq, body),
      onNotice: (notice) => {
        const [name, params] = notice;
        if (name === 'cancel') inbox.cancel(channel, params);
        else if (name === 'kept') rebind(channel, params);
        else if (name === 'recalled') channel.recalling.delete(params.event);
        else if (name === 'missed') this.#report(ReflexError.from(params));
        else if (name === 'services') this.watches.notice(session, params);
        else if (name === 'progress' || name === 'ticket') outbox.notice(session, params.id, notice);
        else if (name === 'undeliverable' || name === 'sessionEnded') this.events.emit(name, params);
        else this.joins.notice(session, notice);
      },
      onFrameRead: () => {
        channel.frameRead();
        outbox.pump();
      },
      onFrameEnd: () => channel.writeAcks(),
      onClose: () => {
        stopRenewing();
        inbox.detach(channel);
        outbox.lost(session);
      },
    };
  }

  onPrimary(session: Session | undefined, reason?: Failure): void {
    if (session === undefined) return this.#setState({ is: 'connecting', reason });
    const moved =
      this.latest === undefined ? this.outbox.unconfirmed > 0 : this.latest.welcome.memory !== session.welcome.memory;
    if (moved) session.tell('moved', {});
    this.latest = session;
    this.outbox.use(session);
    this.watches.moveTo(session, this.#report);
    this.joins.moveTo(session);
    this.#setState({ is: 'open', server: session.server });
  }

  expects(session: Session): boolean {
    return this.outbox.expects(session);
  }

  onRefused(reason: Failure): void {
    if (this.state.is === 'closed') return;
    this.#report(ReflexError.from(reason));
    // The next token may be good, but a first connect that is refused should say so at once.
    const mayMend = reason.code === 'UNAUTHENTICATED' && typeof this.options.token === 'function';
    if (!mayMend || this.latest === undefined) this.#end(reason);
  }

  readonly #report = (error: unknown): void => {
    this.events.emit('error', error instanceof ReflexError ? error : ReflexError.from(toFailure(error)));
  };

  /** With no `error` listener, it prints `printed`. */
  #reportAloud(error: ReflexError, ...printed: unknown[]): void {
    if (this.events.has('error')) return this.events.emit('error', error);
    try {
      console.error(...printed);
    } catch {
      // Printing it has run a getter that throws.
      console.error(error.message);
    }
  }

  readonly #abort = (): void => {
    const reason = failure('ABORTED', 'the signal was aborted');
    if (this.latest === undefined) return this.#end(reason);
    this.inbox.refusing = true;
    this.joins.close(reason);
    // A durable outbox has the unconfirmed sends, and its next owner waits for it.
    void this.close(this.durable ? { timeoutMs: 0 } : {});
  };

  /** A frozen page could not answer its mail, and on its return would hear that the next page had replaced it. */
  readonly #freeze = (): void => {
    if (this.state.is === 'idle') return;
    const reason = failure('DISCONNECTED', 'the page was left');
    this.#disconnect(reason);
    this.#setState({ is: 'connecting', reason });
  };

  /** It is the newest holder of its key now, as after a reload. */
  readonly #thaw = (): void => {
    this.#process.startedAt = now();
    if (this.state.is === 'connecting') this.connector.start();
  };

  #disconnect(reason: Failure): void {
    for (const session of this.connector.sessions) session.frames.flush();
    this.connector.stop(reason);
  }

  /** Its outbox and its ids belong to one user. */
  #accepts(session: Session): boolean {
    const { user } = session.welcome;
    try {
      this.durable?.checkUser(user);
      if (this.latest !== undefined && this.latest.welcome.origin !== session.welcome.origin) {
        throw new ReflexError('FORBIDDEN', `server ${session.server.name} takes this client for another user`);
      }
      return true;
    } catch (error) {
      session.close(toFailure(error));
      this.onRefused(toFailure(error));
      return false;
    }
  }

  async #openDurableArea(): Promise<void> {
    const { outbox, key, servers } = this.options;
    const location = locationOf(outbox);
    if (location === undefined) return;
    const listed = (await readServers(servers)).flatMap(({ urls }) => urls);
    const names = [listOf(servers) ?? [], listed].flat();
    this.durable = new DurableArea(location, { key: key!, servers: names }, this.#report);
    const { sends, handled } = await this.durable.open((pending, error) => void this.#reportRecovered(pending, error));
    this.outbox.durable = this.inbox.handled.durable = this.durable;
    this.outbox.recover(sends, this.durable.lastSeq);
    this.inbox.handled.recover(handled);
  }

  /** An earlier process made the send, so there is no call to fail. */
  async #reportRecovered({ seq, route: { params } }: Pending, error: ReflexError): Promise<void> {
    if (this.state.is === 'closed') return;
    // Its id is known from the welcome on, and a listener is added right after `connect()`.
    await this.conditions.until(() => this.latest !== undefined);
    const reason = toFailure(error);
    // That process may have handed it over in time.
    if (reason.code === 'TIMEOUT') reason.outcome = 'unknown';
    const notice = { id: this.outbox.ids.of(seq), event: params.event, to: params.to, reason };
    platform.afterTask(() => this.events.emit('undeliverable', notice));
  }

  #dropIfIdle(): void {
    const holding = this.inbox.handled.deliveries().some((delivery) => !delivery.revoked);
    const calling = this.connector.sessions.some((session) => session.calling);
    const busy =
      this.#busy ||
      calling ||
      holding ||
      this.outbox.expects() ||
      !this.inbox.idle ||
      this.watches.size + this.joins.size > 0;
    this.#busy = false;
    if (busy || this.state.is !== 'open' || this.#closing !== undefined) return;
    this.#disconnect(failure('DISCONNECTED', 'the connection was idle'));
    this.#setState({ is: 'idle' });
  }

  async #close({ timeoutMs = DEFAULT_HANDLER_TIMEOUT_MS, disconnect }: CloseOptions): Promise<void> {
    const { inbox, outbox, connector } = this;
    const deadline = now() + timeoutMs;
    const callAll = (call: (session: Session) => Promise<unknown>) => Promise.allSettled(connector.sessions.map(call));
    if (this.state.is === 'idle') await within(timeoutMs, this.session());
    const finished = () =>
      this.state.is === 'closed' || (inbox.idle && !inbox.owesAnswers && outbox.unconfirmed + outbox.requests === 0);
    let drained: Session;
    // A new session is given again what was running. That comes before the answer to its `drain`.
    do {
      drained = this.latest;
      await within(
        deadline - now(),
        callAll((session) => session.call('drain', {})),
      );
      await this.conditions.within(deadline - now(), finished);
    } while (drained !== this.latest && now() < deadline);
    await within(
      LEAVE_TIMEOUT_MS,
      callAll((session) => session.call('leave', { disconnect })),
    );
    this.#end(failure('CLOSED', 'this service has been closed'));
    await this.#released;
  }

  #end(reason: Failure): void {
    if (this.state.is === 'closed') return;
    this.#setState({ is: 'closed', reason });
    clearInterval(this.#idleTimer);
    for (const stop of this.#stopListening) stop?.();
    this.outbox.close(reason);
    this.joins.close(reason);
    this.connector.stop(reason);
    this.inbox.close(reason);
    this.inbox.handled.durable = undefined;
    this.#released = this.durable?.close().catch(this.#report);
  }

  #setState(state: State): void {
    this.state = state;
    this.events.emit('state', state);
    this.conditions.check();
  }
}
