import { platform } from '#platform';
import { Span } from '../../sdk/protocol/bytes.js';
import { type Failure, messageOf, ReflexError, toFailure } from '../../sdk/protocol/errors.js';
import { Frames, pack, unpack } from '../../sdk/protocol/frames.js';
import type { Socket, SocketEvents } from '../../sdk/transport/socket.js';
import type { BodiesAside } from '../transport/channel.js';
import type { FollowRequest, TunnelRequest } from './tunnel.js';

/** The records of a link. Each has the number of a tunnel or call, and bytes. */
const LinkRecord = { Open: 1, Frame: 2, Close: 3, Call: 4, Result: 5, Error: 6 } as const;
/** So that a link's frame leaves at about 32 KiB, and the two servers work side by side. */
const BYTES_PER_WEIGHT = 64;

/** One end of a tunnel. */
export interface TunnelEnd {
  /** Returns whether it is done with `frame`. If not, it keeps it. */
  send(frame: Uint8Array): boolean;
  close(reason: string): void;
  readonly bodies?: BodiesAside;
}

export type TunnelEvents = Pick<SocketEvents, 'onFrame' | 'onClose'>;

/** What one server can ask of another, or of itself. */
export interface RemoteServer {
  /** Opens a tunnel, through which a client's connection goes on to a partition. */
  open(tunnelRequest: TunnelRequest | FollowRequest, end: TunnelEvents): TunnelEnd;
  call(request: unknown): Promise<unknown>;
}

/** The side that is asked. */
export interface LinkHandler {
  accept(tunnelRequest: TunnelRequest | FollowRequest, end: TunnelEnd): TunnelEvents;
  answer(request: unknown): Promise<unknown>;
}

/** One server's connection to another, which carries all of its clients' tunnels and its own calls. */
export class ServerLink implements RemoteServer, SocketEvents {
  socket!: Socket;
  ended: string | undefined;
  readonly #frames: Frames;
  readonly #tunnels = new Map<number, TunnelEvents>();
  readonly #calls = new Map<number, { resolve(result: unknown): void; reject(error: unknown): void }>();
  /** Frames that wait for the socket to open. */
  #early: Uint8Array[] | undefined = [];
  #lastId = 0;
  #silentTicks = 0;

  constructor(readonly handler: LinkHandler) {
    this.#frames = new Frames({
      send: (frame) => this.ended !== undefined || (this.#early?.push(frame) === undefined && this.socket.send(frame)),
      schedule: (flush) => platform.afterTask(flush),
      finish() {},
    });
  }

  open(tunnelRequest: TunnelRequest | FollowRequest, events: TunnelEvents): TunnelEnd {
    const id = ++this.#lastId;
    if (this.ended === undefined) this.#tunnels.set(id, events);
    else queueMicrotask(() => events.onClose(this.ended!));
    this.#write(LinkRecord.Open, id, pack(tunnelRequest));
    return this.#endOf(id);
  }

  call(request: unknown): Promise<unknown> {
    return new Promise((resolve, reject) => {
      if (this.ended !== undefined) throw unreachable(this.ended);
      this.#write(LinkRecord.Call, ++this.#lastId, pack(request));
      this.#calls.set(this.#lastId, { resolve, reject });
    });
  }

  /** Gives a sign of life, and gives up after `patience` ticks without one. Ticks, so that a pause blames nobody. */
  tick(patience: number): void {
    this.#silentTicks = this.socket.heard!() ? 0 : this.#silentTicks + 1;
    if (this.#silentTicks > patience) this.onClose('it has fallen silent');
    else this.#frames.open();
  }

  onOpen(): void {
    const early = this.#early!;
    this.#early = undefined;
    for (const frame of early) this.socket.send(frame);
  }

  onFrame(frame: Uint8Array): void {
    try {
      const reader = this.#frames.read(frame);
      while (reader.at < reader.end && this.ended === undefined)
        this.#read(reader.byte(), reader.uint(), reader.span());
    } catch (error) {
      this.onClose(`its frame could not be handled: ${messageOf(error)}`);
    }
  }

  onClose(reason: string): void {
    if (this.ended !== undefined) return;
    this.ended = reason;
    this.socket.close();
    const outcome = this.#early === undefined ? 'unknown' : 'refused';
    for (const tunnel of this.#tunnels.values()) tunnel.onClose(reason);
    for (const call of this.#calls.values()) call.reject(unreachable(reason, outcome));
    this.#tunnels.clear();
    this.#calls.clear();
  }

  #read(kind: number, id: number, value: Span): void {
    if (kind === LinkRecord.Frame) return this.#tunnels.get(id)?.onFrame(value.toBytes());
    if (kind === LinkRecord.Open)
      return void this.#tunnels.set(id, this.handler.accept(unpack(value) as TunnelRequest, this.#endOf(id)));
    if (kind === LinkRecord.Call) return void this.#answer(id, unpack(value));
    if (kind === LinkRecord.Close) {
      const tunnel = this.#tunnels.get(id);
      this.#tunnels.delete(id);
      return tunnel?.onClose(unpack(value) as string);
    }
    const call = this.#calls.get(id);
    this.#calls.delete(id);
    if (kind === LinkRecord.Result) call?.resolve(unpack(value));
    else call?.reject(ReflexError.from(unpack(value) as Failure));
  }

  async #answer(id: number, request: unknown): Promise<void> {
    try {
      this.#write(LinkRecord.Result, id, pack(await this.handler.answer(request)));
    } catch (error) {
      this.#write(LinkRecord.Error, id, pack(toFailure(error)));
    }
  }

  #endOf(id: number): TunnelEnd {
    return {
      send: (frame) => {
        this.#write(LinkRecord.Frame, id, Span.of(frame));
        return true;
      },
      close: (reason) => {
        // Later, since a tunnel may be refused before it has been listed.
        queueMicrotask(() => this.#tunnels.delete(id));
        this.#write(LinkRecord.Close, id, pack(reason));
      },
    };
  }

  #write(kind: number, id: number, value: Span): void {
    this.#frames.record(kind, id, value, 1 + Math.floor(value.length / BYTES_PER_WEIGHT));
  }
}

/** The code of a failure that is to be tried again wherever its partition is next. No client sees it. */
export const MOVED = 'MOVED';

/** Made a second time, such a call would say that there was nothing to change. */
export function tellsWhatItChanged(method: string): boolean {
  return ['clear', 'cancel', 'clearMatching', 'clearPublication', 'redrive', 'purge', 'endSession'].includes(method);
}

export function answerLost(method: string): ReflexError {
  const message = `a partition moved during ${method}(), which may have taken effect. Call it again.`;
  return new ReflexError('DISCONNECTED', message, { outcome: 'unknown' });
}

function unreachable(reason: string, outcome?: Failure['outcome']): ReflexError {
  return new ReflexError(MOVED, `the link to its server is down: ${reason}`, { outcome });
}
