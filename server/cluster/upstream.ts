import { backoffMs } from '../../sdk/base/backoff.js';
import { failure, type Failure, ReflexError } from '../../sdk/protocol/errors.js';
import { changeablePartOf, type Method, type Params, type Result } from '../../sdk/protocol/operations.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import { Session, type SessionListener } from '../../sdk/session.js';
import type { Dial } from '../../sdk/transport/socket.js';
import type { BodiesAside } from '../transport/channel.js';
import { answerLost, MOVED, tellsWhatItChanged } from './link.js';
import { COMMON } from './placement.js';
import type { Relay } from './relay.js';
import { SUPERSEDED, type TunnelWelcome } from './tunnel.js';
import { UpstreamMail } from './upstream-mail.js';
import { UpstreamSends } from './upstream-sends.js';

const FIRST_RETRY_MS = 20;
const MAX_RETRY_MS = 250;

/** One client's way to one partition. It follows the partition from owner to owner, and its client need not know. */
export class Upstream {
  /** Set from the welcome until the tunnel ends. */
  session: Session | undefined;
  /** Set while the tunnel is within this server. */
  bodies: BodiesAside | undefined;
  /** Whether the service's events are declared here. */
  home = false;
  readonly sends: UpstreamSends;
  readonly mail: UpstreamMail;
  /** Whether a frame has come that the partition needs to know the client has seen. */
  owesReceipt = false;
  #epoch = 0;
  #attempt: Session | undefined;
  #retries = 0;
  #retry: NodeJS.Timeout | undefined;
  /** Frames behind the partition's welcome, until the client has had its own. */
  #held: (() => void)[] = [];
  #closed = false;

  constructor(
    readonly relay: Relay,
    readonly partition: number,
  ) {
    this.sends = new UpstreamSends(this);
    this.mail = new UpstreamMail(this);
  }

  get welcome(): TunnelWelcome | undefined {
    return this.session?.welcome as TunnelWelcome | undefined;
  }

  /** Whether it has caught up with its partition's latest owner. */
  get isCurrent(): boolean {
    return this.session !== undefined && this.#epoch === this.#latestEpoch;
  }

  get #latestEpoch(): number {
    return this.relay.cluster.membership.census.owners[this.partition]!.epoch;
  }

  connect(): void {
    const { relay } = this;
    const owner = relay.cluster.ownerOf(this.partition);
    if (owner === undefined) return this.#connectLater();
    this.#epoch = this.#latestEpoch;
    const dial: Dial = (_url, events) => {
      let welcomed = false;
      const afterWelcome = (task: () => void) => (welcomed && !relay.started ? this.#held.push(task) : task());
      const end = owner.open(relay.tunnelRequest(this.partition), {
        onFrame(frame) {
          afterWelcome(() => events.onFrame(frame));
          welcomed ||= session.welcome !== undefined;
        },
        onClose: (reason) => afterWelcome(() => events.onClose(reason)),
      });
      this.bodies = end.bodies;
      queueMicrotask(() => events.onOpen());
      return {
        send: (frame) => end.send(frame),
        close: () => end.close(this.#closed ? relay.closeReason : 'the edge closed its end'),
      };
    };
    let declared: Declaration;
    const session: Session = new Session(
      dial,
      { url: '' },
      {
        hello: () => relay.hello((declared = this.declaration)),
        onWelcome: () => this.#opened(session, declared),
        onRefusal: (reason) => this.#ended(reason),
      },
    );
    this.#attempt = session;
  }

  /** The service's declaration, as this partition is to have it. */
  get declaration(): Declaration {
    const { declaration } = this.relay.connection.service;
    return this.home ? declaration : withoutEvents(declaration);
  }

  /** Resolves once there is a session. Rejects if the client's connection ends first, or this server stops. */
  async reached(): Promise<Session> {
    const { relay } = this;
    const isHopeless = () => this.#closed || (this.session === undefined && relay.edge.stopped);
    await relay.conditions.until(() => this.session !== undefined || isHopeless());
    if (isHopeless()) throw ReflexError.from(relay.ended ?? failure('DISCONNECTED', 'the connection has ended'));
    return this.session ?? this.reached();
  }

  /** Makes the call again if the tunnel ends before its answer, unless that would change the answer. */
  async call<M extends Method>(method: M, params: Params<M>): Promise<Result<M>> {
    for (;;) {
      const session = this.session ?? (await this.reached());
      try {
        return await session.call(method, params);
      } catch (error) {
        if (session.ended !== undefined && tellsWhatItChanged(method)) throw answerLost(method);
        if (session.ended !== undefined) continue;
        if ((error as Failure).code !== SUPERSEDED) throw error;
        session.close(error as Failure);
      }
    }
  }

  /** The client has had its welcome. */
  start(): void {
    for (const task of this.#held.splice(0)) task();
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#retry);
    this.session?.frames.flush();
    this.#attempt?.close(failure('DISCONNECTED', 'the client has gone'));
  }

  #opened(session: Session, declared: Declaration): SessionListener {
    const { relay, sends, mail } = this;
    this.session = session;
    this.#retries = 0;
    session.frames.receipt = 0;
    if (declared !== this.declaration) session.tell('declare', changeablePartOf(this.declaration));
    relay.attached(this, session);
    sends.resume(session, this.welcome!);
    relay.conditions.check();
    return {
      onDelivery: (kind, reader) => mail.read(session, kind, reader),
      onConfirm: (upTo) => sends.confirm(upTo),
      onOutcome: (seq, outcome) => sends.report(seq, outcome),
      onReply: (seq, body) => sends.report(seq, body),
      onNotice: (notice) => relay.notice(this, notice),
      onFrameRead: () => relay.frameRead(),
      onFrameEnd: () => mail.acks.write(session.frames),
      onClose: (reason) => this.#ended(reason),
    };
  }

  #ended(reason: Failure): void {
    const hadSession = this.session !== undefined;
    this.session = this.#attempt = undefined;
    if (this.#closed) return;
    if (this.#isFinal(reason)) {
      return this.relay.end(reason.code === SUPERSEDED ? failure('DISCONNECTED', reason.message) : reason);
    }
    if (hadSession) {
      this.sends.lost(reason.code === MOVED);
      this.mail.lost(reason.code === MOVED);
    }
    this.#connectLater();
  }

  /** Each partition judges a process's age by when its hello came, so two may differ on whose a key is. One decides. */
  #isFinal({ code }: Failure): boolean {
    if (code === 'REPLACED') return this.partition === COMMON || this.declaration.key === undefined;
    return code !== 'DISCONNECTED' && code !== MOVED;
  }

  #connectLater(): void {
    this.sends.expire();
    if (this.#closed) return;
    const delayMs = backoffMs(this.#retries++, FIRST_RETRY_MS, MAX_RETRY_MS);
    this.#retry = setTimeout(() => this.connect(), (delayMs * (1 + Math.random())) / 2);
  }
}

const eventless = new WeakMap<Declaration, Declaration>();

/** The same object each time, so that a change is seen by comparing. */
function withoutEvents(declaration: Declaration): Declaration {
  if (!eventless.has(declaration)) eventless.set(declaration, { ...declaration, events: {} });
  return eventless.get(declaration)!;
}
