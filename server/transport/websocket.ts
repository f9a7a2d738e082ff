import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { WebSocket } from 'ws';
import { sendFrame } from '../../sdk/platform/node-frames.js';
import { failure, type Failure } from '../../sdk/protocol/errors.js';
import { Budget, UNCOUNTED_BYTES } from '../base/budget.js';
import { afterTurn } from '../base/turn.js';
import type { Limits } from '../config/limits.js';
import type { Broker } from '../operations/broker.js';
import { type Channel, type Encoding, maxHelloBytes, type Remainder } from './channel.js';
import { Challenge } from './trusted-peers.js';
import { inputHasCome } from './busy-poll.js';
import { type ThrottledReader, ReadThrottle } from './read-throttle.js';
import { hasStoppedReading } from './slow-reader.js';
import { SMALL_FRAME_BYTES, smallFrame } from './small-frame.js';

export const CLOSE_TIMEOUT_MS = 1000;
/** Time for a peer to read why it is dropped. What it sent is held until then. */
const EVICTION_MS = 100;
/** The header and mask of a client's ping or pong. */
const CONTROL_BYTES = 6;

const AS_TEXT = { binary: false };

type Budgets = Record<'input' | 'output', Budget<WebSocketChannel>>;

/** One WebSocket, within the bounds on what a peer may make the server hold. */
export class WebSocketChannel implements Channel, ThrottledReader {
  readonly throttle = new ReadThrottle(this);
  encoding!: Encoding;
  /** About how much `ws` holds of a frame that has not come whole. */
  partial = 0;
  /** Why it is being dropped. From then on it counts against no budget. */
  dropped: Failure | undefined;
  #awaitsWelcome = false;
  #gathering = false;
  #bytesRead = 0;
  #onEarlyData: (() => void) | undefined;

  constructor(
    readonly webSocket: WebSocket,
    readonly socket: Socket,
    /** None for a link between servers, which carries many clients. */
    public budgets: Budgets | undefined,
  ) {}

  /** Starts reading. With a challenge, the first frame must answer it. */
  listen(challenge: Challenge | undefined): void {
    const { webSocket, socket } = this;
    channels.set(webSocket, this).set(socket, this);
    socket.prependListener('data', onData);
    this.#boundUntilWelcome();
    webSocket.on('error', onError).on('close', onClose).on('ping', onControl).on('pong', onControl);
    if (challenge === undefined) webSocket.on('message', onMessage);
    else webSocket.once('message', (frame: Buffer) => this.#prove(challenge, frame));
  }

  send(frame: Uint8Array | string): boolean {
    const { socketBytes } = this.encoding.connection.broker.limits;
    let done = true;
    if (this.unsent > socketBytes) this.dropUnread('socketBytes');
    else if (typeof frame === 'string') this.#gather(frame, Math.min(socketBytes, UNCOUNTED_BYTES));
    else if (frame.length >= SMALL_FRAME_BYTES) done = sendFrame(this.webSocket, frame);
    else if (this.webSocket.readyState === WebSocket.OPEN) this.socket.write(smallFrame(frame));
    if (this.unsent > UNCOUNTED_BYTES) this.budgets?.output.charge(this);
    return done;
  }

  /** Text frames of one turn share a system call. What waits for that is too little to count against any limit. */
  #gather(text: string, maxBytes: number): void {
    if (!this.#gathering) {
      this.#gathering = true;
      this.socket.cork();
      afterTurn(() => this.flush());
    }
    // As bytes, or it would wait on the heap and be counted in characters.
    this.webSocket.send(Buffer.from(text), AS_TEXT);
    if (this.unsent <= maxBytes) return;
    this.socket.uncork();
    this.socket.cork();
  }

  flush(): void {
    if (this.#gathering) this.socket.uncork();
    this.#gathering = false;
  }

  dropUnread(limit: 'socketBytes' | 'outputBytes'): void {
    this.#drop(limit, 'the client does not read what it is sent');
    this.webSocket.terminate();
  }

  dropUnfinished(): void {
    this.webSocket.pause();
    this.encoding.connection.close(this.#drop('inputBytes', 'too many large frames are arriving at once'));
    setTimeout(() => this.webSocket.terminate(), EVICTION_MS);
  }

  #drop(limit: keyof Limits, why: string): Failure {
    if (this.dropped !== undefined) return this.dropped;
    const { broker, address } = this.encoding.connection;
    this.leaveBudgets();
    this.dropped = failure('DISCONNECTED', `${why}: limits.${limit} is ${broker.limits[limit]}`);
    broker.log.warn({ address, reason: this.dropped.message }, 'a connection was dropped');
    return this.dropped;
  }

  leaveBudgets(): void {
    this.budgets?.input.release(this);
    this.budgets?.output.release(this);
    this.budgets = undefined;
  }

  receive(frame: Uint8Array): Remainder {
    return this.encoding.connection.state === 'closed' ? undefined : this.encoding.receive(frame);
  }

  sliceIsOver(): boolean {
    return this.throttle.sliceIsOver;
  }

  pauseChanged(): void {
    if (this.throttle.paused) this.webSocket.pause();
    else this.#resume();
  }

  #resume(): void {
    if (this.webSocket.isPaused && !this.throttle.paused && !this.#awaitsWelcome && this.dropped === undefined)
      this.webSocket.resume();
  }

  get unsent(): number {
    return this.socket.writableLength;
  }

  ping(): void {
    this.webSocket.ping();
  }

  heard(): boolean {
    const before = this.#bytesRead;
    return (this.#bytesRead = this.socket.bytesRead) !== before || this.throttle.paused;
  }

  /** Stops reading from an unauthenticated peer that has sent more than a hello needs. Only its welcome starts that again. */
  #boundUntilWelcome(): void {
    const { connection } = this.encoding;
    const maxBytes = maxHelloBytes(connection.broker.limits);
    this.#onEarlyData = () => {
      if (this.socket.bytesRead <= maxBytes) return;
      if (connection.state === 'new') {
        // Where anybody is welcome, the first call may be a large send.
        if (!connection.context.access.authenticates) return;
        connection.close(failure('TOO_LARGE', `over ${maxBytes} bytes came before hello. Say hello first.`));
      }
      this.#awaitsWelcome = true;
      this.webSocket.pause();
    };
    this.socket.on('data', this.#onEarlyData);
  }

  welcomed(): void {
    this.socket.off('data', this.#onEarlyData!);
    this.#onEarlyData = undefined;
    this.#awaitsWelcome = false;
    this.#resume();
  }

  #prove(challenge: Challenge, frame: Buffer): void {
    const { webSocket } = this;
    const { connection } = this.encoding;
    const { trustedPeer } = challenge;
    if (connection.state === 'closed') return;
    if (!challenge.isAnsweredBy(frame))
      return connection.close(failure('UNAUTHENTICATED', 'its first frame does not prove that it has the secret'));
    if ('preAuth' in trustedPeer) {
      connection.preAuth = trustedPeer.preAuth();
      return void webSocket.on('message', onMessage);
    }
    // Until now it was a connection, for the bounds on an unauthenticated peer's time and bytes.
    this.welcomed();
    this.leaveBudgets();
    connection.context.remove(connection, failure('CLOSED', 'it is a link'));
    const events = trustedPeer.takeOver({
      send: (bytes) => this.send(bytes),
      heard: () => this.heard(),
      close: () => webSocket.terminate(),
    });
    webSocket.off('error', onError).off('close', onClose);
    webSocket.on('message', (bytes: Buffer) => events.onFrame(bytes));
    webSocket
      .on('error', ({ message }) => events.onClose(message))
      .on('close', () => events.onClose('the link closed'));
  }

  close({ code }: Failure): void {
    this.flush();
    if (this.webSocket.readyState === this.webSocket.CLOSED) return;
    this.webSocket.close(code === 'PROTOCOL_ERROR' ? 1002 : code === 'DISCONNECTED' ? 1001 : 1008, code.slice(0, 30));
    const timer = setTimeout(() => this.webSocket.terminate(), CLOSE_TIMEOUT_MS);
    this.webSocket.once('close', () => clearTimeout(timer));
  }
}

/** The listeners below are shared, and find their channel here: closures for each socket would add up. */
const channels = new WeakMap<WebSocket | Duplex, WebSocketChannel>();

/** Runs before `ws` reads the chunk, so what follows the end of a frame in it goes uncounted. */
function onData(this: Duplex, { length }: Buffer): void {
  const channel = channels.get(this)!;
  if ((channel.partial += length) > UNCOUNTED_BYTES) channel.budgets?.input.charge(channel);
}

function onControl(this: WebSocket, { length }: Buffer): void {
  const channel = channels.get(this)!;
  channel.partial = Math.max(0, channel.partial - length - CONTROL_BYTES);
}

function onMessage(this: WebSocket, frame: Buffer): void {
  const channel = channels.get(this)!;
  if (channel.partial > UNCOUNTED_BYTES) channel.budgets?.input.release(channel);
  channel.partial = 0;
  inputHasCome();
  channel.throttle.receive(frame);
}

function onError(this: WebSocket, error: Error): void {
  channels.get(this)!.encoding.connection.close(failure('PROTOCOL_ERROR', error.message));
}

function onClose(this: WebSocket): void {
  const channel = channels.get(this)!;
  channel.leaveBudgets();
  const reason = channel.dropped ?? failure('DISCONNECTED', 'the connection closed');
  // What a peer sent before its goodbye still counts.
  channel.throttle.afterwards(() => {
    channel.encoding.connection.close(reason);
    return undefined;
  });
}

/** What all sockets hold together. The broker holds deliveries back by the output. */
export function budgetsOf(broker: Broker): Budgets {
  const { limits } = broker;
  const budgets: Budgets = {
    input: new Budget(
      limits.inputBytes,
      ({ partial }) => partial,
      (channel) => channel.dropUnfinished(),
    ),
    output: new Budget(
      limits.outputBytes,
      ({ unsent }) => unsent,
      (channel) => channel.dropUnread('outputBytes'),
    ),
  };
  broker.watchOutput({
    get total() {
      return budgets.output.total;
    },
    review() {
      for (const channel of budgets.output.refresh())
        if (hasStoppedReading(channel.socket, limits.outputStallMs)) channel.dropUnread('outputBytes');
    },
  });
  return budgets;
}
