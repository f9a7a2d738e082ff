/** Names the binary encoding and its version. A client that asks for no subprotocol gets JSON-RPC. */
export const SUBPROTOCOL = 'reflexmq.v1';

export interface Socket {
  /** May change `frame`, and returns whether it is done with it. If not, it keeps it. */
  send(frame: Uint8Array): boolean;
  /** Whether any bytes have come since this was last asked, even if they are not yet a whole frame. A page cannot tell. */
  heard?(): boolean;
  /** A page's socket, to which a large frame on a slow link looks like silence. */
  seesOnlyFrames?: boolean;
  close(): void;
}

export interface SocketEvents {
  onOpen(): void;
  /** The receiver may keep `frame`. */
  onFrame(frame: Uint8Array): void;
  /** Also when it never opened. May be called more than once. */
  onClose(reason: string): void;
}

/** Starts a connection. No event fires before it returns. */
export type Dial = (url: string, events: SocketEvents) => Socket;
