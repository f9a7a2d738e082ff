import { platform } from '#platform';
import { now } from './base/time.js';
import { malformed, Reader, type Span } from './protocol/bytes.js';
import { failure, type Failure, messageOf, ReflexError } from './protocol/errors.js';
import { Frames, Kind, pack, unpack } from './protocol/frames.js';
import {
  type Hello,
  type Method,
  type Notice,
  type Outcome,
  type Params,
  type Result,
  type Welcome,
} from './protocol/operations.js';
import { USUAL_PATIENCE } from './transport/patience.js';
import type { Dial, Socket } from './transport/socket.js';

export interface ServerInfo {
  name: string;
  role: number;
  url: string;
}

/** Takes the records of an open session, in the order they came. */
export interface SessionListener {
  /** Reads the fields of a `Route` or `Message` record. */
  onDelivery(kind: number, reader: Reader): void;
  readonly joins?: { read(join: number, batch: Span): void };
  onConfirm(upTo: number): void;
  onOutcome(seq: number, outcome: Outcome): void;
  onReply(seq: number, body: Span): void;
  onNotice(notice: Notice): void;
  /** A frame has been read whole. One with only a room's messages changes nothing else, and does not count. */
  onFrameRead(): void;
  /** A frame is about to leave. */
  onFrameEnd(): void;
  onClose(reason: Failure): void;
}

interface Call {
  resolve(result: unknown): void;
  reject(error: ReflexError): void;
}

const HELLO_TIMEOUT_MS = 15_000;

/** One connection to one server, from dialling to its end. It is never reused. */
export class Session {
  readonly frames: Frames;
  /** Both are set before the listener is asked for. */
  welcome!: Welcome;
  server!: ServerInfo;
  ended: Failure | undefined;
  /** The server has stopped, and has looked at no send from this number on. */
  unread = Infinity;
  /** It was given up for a silence that may have been one large frame on a slow link. */
  mayBeSlow = false;
  readonly #socket: Socket;
  readonly #calls = new Map<number, Call>();
  #lastCall = 0;
  #listener: SessionListener | undefined;
  #watchdog: ReturnType<typeof setTimeout> | undefined;
  #silentBeats = 0;
  #pinged = false;
  /** What has come behind the welcome, while whoever awaits `connect()` gets its service and adds its listeners. */
  #held: { reader: Reader | undefined; frames: Uint8Array[] } | undefined;

  /** Ends in exactly one of `onWelcome` and `onRefusal`. */
  constructor(
    dial: Dial,
    entry: { url: string } & Partial<ServerInfo>,
    handshake: {
      hello(): Hello;
      onWelcome(session: Session): SessionListener | undefined;
      onRefusal(reason: Failure): void;
    },
    patience = USUAL_PATIENCE,
  ) {
    this.frames = new Frames({
      send: (frame) => this.ended !== undefined || this.#socket.send(frame),
      schedule: (flush, wait) => (wait === 'turn' ? platform.afterTurn(flush) : platform.afterTask(flush)),
      finish: () => this.#listener?.onFrameEnd(),
    });
    // The server bounds what it accepts, and so what it passes on.
    this.frames.maxInflated = 2 ** 30;
    const giveUpAfter = (ms: number) => {
      clearTimeout(this.#watchdog);
      this.#watchdog = setTimeout(() => this.close(failure('DISCONNECTED', `no answer within ${ms} ms`)), ms);
    };
    this.#socket = dial(entry.url, {
      onOpen: () => {
        if (this.ended !== undefined) return;
        giveUpAfter(HELLO_TIMEOUT_MS);
        this.frames.stamp(now());
        this.frames.record(Kind.Call, ++this.#lastCall, pack(['hello', handshake.hello()]));
      },
      onFrame: (frame) => this.#receive(frame),
      onClose: (reason) => {
        this.#readHeld();
        this.close(failure('DISCONNECTED', reason));
      },
    });
    giveUpAfter(patience.openMs);
    // Callbacks, not a promise: the reading has to stop right behind the welcome.
    this.#calls.set(1, {
      resolve: (result) => {
        const { server, heartbeatMs } = (this.welcome = result as Welcome);
        this.server = { name: entry.name ?? server.name, role: entry.role ?? server.role, url: entry.url };
        this.#watch(heartbeatMs, patience.heartbeats);
        this.#held = { reader: undefined, frames: [] };
        platform.afterTask(() => this.#readHeld());
        this.#listener = handshake.onWelcome(this);
      },
      reject: (error) => {
        this.close(error);
        handshake.onRefusal(this.ended!);
      },
    });
  }

  get calling(): boolean {
    return this.#calls.size > 0;
  }

  call<M extends Method>(method: M, params: Params<M>): Promise<Result<M>> {
    return this.invoke(method, params);
  }

  /** Also takes the methods that only the servers of a cluster use. */
  invoke<T>(method: string, params: unknown): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.ended !== undefined) throw ReflexError.from(this.ended);
      const call = pack([method, params]);
      this.#calls.set(++this.#lastCall, { resolve, reject });
      this.#listener?.onFrameEnd();
      this.frames.record(Kind.Call, this.#lastCall, call);
    });
  }

  /** A call that wants no answer. */
  tell<M extends Method>(method: M, params: Params<M>): void {
    this.#listener?.onFrameEnd();
    this.frames.record(Kind.Call, 0, pack([method, params]));
  }

  close(reason: Failure): void {
    if (this.ended !== undefined) return;
    this.ended = reason;
    clearTimeout(this.#watchdog);
    this.#socket.close();
    for (const call of this.#calls.values())
      call.reject(ReflexError.from({ ...reason, message: reason.message, outcome: 'unknown' }));
    this.#calls.clear();
    this.#listener?.onClose(reason);
  }

  /** Counts ticks, not time, so that a paused process or a throttled tab does not blame the server. */
  #watch(heartbeatMs: number, heartbeats: number): void {
    clearTimeout(this.#watchdog);
    this.#watchdog = setInterval(() => {
      const heard = this.#socket.heard?.();
      if (heard) this.#silentBeats = 0;
      // The server's ping may be stuck behind a large frame, so it gets its answer unasked.
      if ((heard || this.#socket.seesOnlyFrames) && !this.#pinged) this.frames.open();
      this.#pinged = false;
      if (++this.#silentBeats < heartbeats) return;
      this.mayBeSlow = this.#socket.seesOnlyFrames === true;
      this.close(failure('DISCONNECTED', `the server missed ${heartbeats} heartbeats`));
    }, heartbeatMs);
  }

  #receive(frame: Uint8Array): void {
    this.#silentBeats = 0;
    if (this.#held === undefined) this.#read(frame);
    else this.#held.frames.push(frame);
  }

  #readHeld(): void {
    if (this.#held === undefined) return;
    const { reader, frames } = this.#held;
    this.#held = undefined;
    if (reader !== undefined) this.#read(reader);
    for (const frame of frames) this.#read(frame);
  }

  #read(input: Uint8Array | Reader): void {
    try {
      const reader = input instanceof Reader ? input : this.frames.read(input);
      let isOnlyBatches = reader.at < reader.end;
      while (reader.at < reader.end && this.ended === undefined && this.#held === undefined) {
        const kind = reader.byte();
        isOnlyBatches &&= kind === Kind.Batch;
        this.#readRecord(kind, reader);
      }
      if (this.#held !== undefined) this.#held.reader = reader;
      else if (this.ended === undefined && !isOnlyBatches) this.#listener?.onFrameRead();
    } catch (error) {
      this.close(
        failure('PROTOCOL_ERROR', `the server's frame was unreadable: ${messageOf(error)}`, { retryable: true }),
      );
    }
  }

  #readRecord(kind: number, reader: Reader): void {
    const listener = this.#listener!;
    switch (kind) {
      case Kind.Message:
      case Kind.Route:
        return listener.onDelivery(kind, reader);
      case Kind.Batch:
        return listener.joins!.read(reader.uint(), reader.span());
      case Kind.Clock:
        return this.frames.peerClock.read(reader.uint());
      case Kind.Confirm:
        return listener.onConfirm(reader.uint());
      case Kind.Reply:
        return listener.onReply(reader.uint(), reader.span());
      case Kind.Outcome:
        return listener.onOutcome(reader.uint(), unpack(reader.span()) as Outcome);
      case Kind.Call:
        reader.uint();
        return this.#notice(unpack(reader.span()) as Notice);
      case Kind.Result:
      case Kind.Error:
        return this.#answer(kind, reader.uint(), unpack(reader.span()));
      default:
        throw malformed(`unknown record ${kind}`);
    }
  }

  #answer(kind: number, id: number, value: unknown): void {
    const call = this.#calls.get(id);
    this.#calls.delete(id);
    if (kind === Kind.Result) call?.resolve(value);
    else call?.reject(ReflexError.from(value as Failure));
  }

  #answerPing(): void {
    this.#pinged = true;
    this.frames.open();
    this.frames.stamp(now());
  }

  #notice(notice: Notice): void {
    if (notice[0] === 'ping') this.#answerPing();
    else if (notice[0] === 'compress') this.frames.compressAbove = notice[1].above ?? Infinity;
    else if (notice[0] === 'unread') this.unread = notice[1];
    else if (notice[0] === 'memory') this.welcome.memory = notice[1];
    else if (notice[0] === 'closing') this.close(notice[1]);
    else this.#listener?.onNotice(notice);
  }
}
