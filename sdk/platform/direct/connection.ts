import { createCipheriv, createDecipheriv, type DecipherGCM } from 'node:crypto';
import type { Socket } from 'node:net';
import { Span } from '../../protocol/bytes.js';
import { decode } from '../../protocol/decode.js';
import type { Ticket } from '../../protocol/types.js';

/** A record's head is a ticket's name, the length of the sealed body that follows, and that body's tag. */
const LENGTH_AT = 32;
const TAG_AT = LENGTH_AT + 4;
const HEAD_BYTES = TAG_AT + 16;
/** Node allocates a cipher's output twice over, which is cheap only while it fits the cache. */
const PIECE_BYTES = 64 * 1024;
/** A peer that is this far behind has stopped reading. */
const MAX_UNSENT_RECORDS = 65_536;

/** A ticket's key seals one body each way, so who sends it is nonce enough. */
const [REQUEST_NONCE, REPLY_NONCE] = [Buffer.alloc(12, 0), Buffer.alloc(12, 1)];
const ENDS = {
  caller: { sends: REQUEST_NONCE, receives: REPLY_NONCE, idleMs: 4000 },
  // It waits longer, so that no caller uses a connection just as it closes.
  worker: { sends: REPLY_NONCE, receives: REQUEST_NONCE, idleMs: 10_000 },
};

interface Awaited {
  ticket: Ticket;
  maxBytes: number;
  /** Set once its body has begun to come. */
  decipher: DecipherGCM | undefined;
  pieces: Buffer[];
  resolve(body: unknown): void;
  reject(error: unknown): void;
}

/**
 * A lasting connection between a caller and a worker, which many requests share. It trusts its peer with nothing: each
 * body is sealed with its own ticket's key, and one that nobody awaits is passed over without being held.
 */
export class DirectConnection {
  readonly #end: (typeof ENDS)[keyof typeof ENDS];
  /** By the ticket's name. */
  readonly #awaited = new Map<string, Awaited>();
  readonly #head = Buffer.alloc(HEAD_BYTES);
  #headBytes = 0;
  /** Of the body that is being read. */
  #missingBytes = 0;
  #reading: Awaited | undefined;
  #unsentRecords = 0;

  constructor(
    readonly socket: Socket,
    end: keyof typeof ENDS,
    /** The peer is ready for the request of this ticket. */
    readonly onReady: (name: string) => void,
  ) {
    const { idleMs } = (this.#end = ENDS[end]);
    socket.setNoDelay().setTimeout(idleMs);
    socket.on('timeout', () => (this.#awaited.size > 0 ? socket.setTimeout(idleMs) : socket.destroy()));
    socket.on('data', (chunk: Buffer) => this.#read(chunk));
    socket.on('error', (error) => this.#fail(error));
    socket.on('close', () => this.#fail(new Error('the connection closed')));
  }

  /** Sends a body, or with none says that this end is ready. Resolves once that has left, or the connection has broken. */
  send({ name, key }: Ticket, body?: Span): Promise<unknown> {
    const { socket } = this;
    const head = Buffer.allocUnsafe(HEAD_BYTES).fill(0);
    const parts = [head];
    head.write(name, 0, LENGTH_AT, 'latin1');
    if (body !== undefined) {
      const cipher = createCipheriv('aes-256-gcm', Buffer.from(key, 'base64'), this.#end.sends);
      const bytes = body.toBytes();
      for (let at = 0; at < bytes.length; at += PIECE_BYTES)
        parts.push(cipher.update(bytes.subarray(at, at + PIECE_BYTES)));
      cipher.final();
      head.writeUInt32LE(bytes.length, LENGTH_AT);
      head.set(cipher.getAuthTag(), TAG_AT);
    }
    if (++this.#unsentRecords > MAX_UNSENT_RECORDS) socket.destroy();
    if (socket.writableCorked === 0) {
      // The records of one tick share a system call.
      socket.cork();
      process.nextTick(() => socket.uncork());
    }
    const last = parts.pop()!;
    for (const part of parts) socket.write(part);
    return new Promise((resolve) => socket.write(last, () => resolve(this.#unsentRecords--)));
  }

  /** The peer's body for this ticket. The connection is not idle until the ticket is forgotten. */
  receive(ticket: Ticket, maxBytes: number): Promise<unknown> {
    return new Promise((resolve, reject) =>
      this.#awaited.set(ticket.name, { ticket, maxBytes, decipher: undefined, pieces: [], resolve, reject }),
    );
  }

  forget({ name }: Ticket): void {
    if (this.#reading?.ticket.name === name) this.#reading = undefined;
    this.#awaited.delete(name);
  }

  /** What the system has taken still arrives, which after a reset it might not. */
  close(): void {
    if (this.#unsentRecords > 0) this.socket.destroy();
    else this.socket.unref().end();
  }

  #fail(error: Error): void {
    for (const awaited of this.#awaited.values()) awaited.reject(error);
  }

  #read(chunk: Buffer): void {
    for (let at = 0; at < chunk.length;) {
      const inBody = this.#missingBytes > 0;
      const piece = chunk.subarray(at, at + (inBody ? this.#missingBytes : HEAD_BYTES - this.#headBytes));
      at += piece.length;
      if (inBody) this.#readBody(piece);
      else this.#readHead(piece);
    }
  }

  #readHead(piece: Buffer): void {
    const head = this.#head;
    head.set(piece, this.#headBytes);
    this.#headBytes = (this.#headBytes + piece.length) % HEAD_BYTES;
    if (this.#headBytes > 0) return;
    const name = head.toString('latin1', 0, LENGTH_AT);
    this.#missingBytes = head.readUInt32LE(LENGTH_AT);
    if (this.#missingBytes === 0) return this.onReady(name);
    const awaited = this.#awaited.get(name);
    if (awaited === undefined || awaited.decipher !== undefined) return;
    if (this.#missingBytes > awaited.maxBytes) return awaited.reject(new Error('it is over limits.bodyBytes'));
    const key = Buffer.from(awaited.ticket.key, 'base64');
    awaited.decipher = createDecipheriv('aes-256-gcm', key, this.#end.receives).setAuthTag(head.subarray(TAG_AT));
    this.#reading = awaited;
  }

  #readBody(piece: Buffer): void {
    const awaited = this.#reading;
    this.#missingBytes -= piece.length;
    if (awaited === undefined) return;
    awaited.pieces.push(awaited.decipher!.update(piece));
    if (this.#missingBytes > 0) return;
    this.#reading = undefined;
    const pieces = awaited.pieces.splice(0);
    try {
      awaited.decipher!.final();
      awaited.resolve(decode(Span.of(pieces.length === 1 ? pieces[0]! : Buffer.concat(pieces))));
    } catch (error) {
      awaited.reject(error);
    }
  }
}
