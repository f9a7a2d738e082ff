import { retryOf } from '../../sdk/inbox/answer.js';
import type { Batch } from '../../sdk/protocol/batch.js';
import type { Span } from '../../sdk/protocol/bytes.js';
import { failure, type Failure, messageOf, toFailure } from '../../sdk/protocol/errors.js';
import type { Method, Notices } from '../../sdk/protocol/operations.js';
import type { Delivery } from '../core/model/link.js';
import { handedOf } from '../core/model/message.js';
import { type Answer, type Connection, isMethod, type Wire } from '../operations/connection.js';
import type { Connections } from '../operations/connections.js';
import { maxCallValues, tooManyValues } from '../operations/sizes.js';
import type { Peer } from '../operations/peer.js';
import { CallWire } from './call-wire.js';
import { type Channel, CONGESTED_BYTES, type Encoding, type Remainder } from './channel.js';
import { fromUtf8, hasMoreJsonValues, parseCalls, toJson, withBytes } from './json.js';

const Code = {
  Parse: -32700,
  InvalidRequest: -32600,
  NoMethod: -32601,
  InvalidParams: -32602,
  Internal: -32603,
  Server: -32000,
};
const MAX_BATCH = 4096;

interface Incoming {
  jsonrpc?: unknown;
  id?: unknown;
  method?: unknown;
  params?: unknown;
  result?: unknown;
  error?: { message?: unknown; data?: unknown } | null;
}

/** JSON-RPC 2.0, for a client that asks for no subprotocol. A delivery is a request to the client. */
export class JsonRpcEncoding extends CallWire implements Encoding, Wire {
  readonly connection: Connection;
  readonly #channel: Channel;

  constructor(connections: Connections, channel: Channel, peer: Peer) {
    super();
    this.#channel = channel;
    this.connection = connections.add(this, peer, true);
  }

  get congested(): boolean {
    return this.#channel.unsent > CONGESTED_BYTES;
  }

  receive(frame: Uint8Array): Remainder {
    const { limits } = this.connection.broker;
    // Its id cannot be known without parsing it, and a caller must not be left waiting.
    if (hasMoreJsonValues(frame, maxCallValues(limits))) {
      this.connection.close(toFailure(tooManyValues(limits)));
      return undefined;
    }
    let parsed: unknown;
    try {
      parsed = parseCalls(fromUtf8(frame));
    } catch (error) {
      this.#write(errorOf(null, Code.Parse, `Parse error: ${messageOf(error)}`));
      return undefined;
    }
    let remainder: Remainder;
    if (!Array.isArray(parsed)) this.#handle(parsed, (response) => response && this.#write(response));
    else if (parsed.length > 0 && parsed.length <= MAX_BATCH) remainder = this.#handleBatch(parsed);
    else this.#write(errorOf(null, Code.InvalidRequest, `Invalid Request: a batch holds 1 to ${MAX_BATCH} calls`));
    if (this.connection.state === 'open') this.connection.broker.trimReports(this.connection);
    return remainder;
  }

  deliver(copy: Delivery, body: Span, headers: Span | undefined): void {
    this.#write({ jsonrpc: '2.0', id: copy.tag, method: 'message', params: handedOf(copy, body, headers, 'peek') });
  }

  deliverBatch(join: number, room: string, batch: Batch): void {
    for (const message of textsOf(batch, room))
      this.#channel.send(`{"jsonrpc":"2.0","method":"publication","params":{"join":${join},${message}}`);
  }

  notify<Name extends keyof Notices>(method: Name, params: Notices[Name], onSeen?: () => void): void {
    this.#write({ jsonrpc: '2.0', method, params });
    if (onSeen === undefined) return;
    this.#channel.flush?.();
    queueMicrotask(onSeen);
  }

  beat(): boolean {
    this.#channel.ping();
    return this.#channel.heard();
  }

  welcomed(): void {
    this.#channel.welcomed();
  }

  end(reason: Failure): void {
    this.notify('closing', reason);
    this.#channel.close(reason);
  }

  #write(message: object): void {
    const text = this.#textOf(message);
    if (text !== undefined) this.#channel.send(text);
  }

  #textOf(message: object): string | undefined {
    try {
      return toJson(message);
    } catch (error) {
      // A JavaScript string holds 512 MiB at most, which raised limits can pass.
      this.end(failure('TOO_LARGE', `an answer cannot be written as JSON (${messageOf(error)}). Ask for less.`));
      return undefined;
    }
  }

  #call(method: Method, params: unknown, answer: Answer): void {
    try {
      params = withBytes(params);
    } catch (error) {
      return answer(toFailure(error));
    }
    this.connection.call(method, params, answer);
  }

  #handleBatch(batch: unknown[]): Remainder {
    const { listBytes } = this.connection.broker.limits;
    const responses: string[] = [];
    let left = batch.length;
    let size = 0;
    const collect = (response?: object) => {
      if (size > listBytes) return;
      const text = response && this.#textOf(response);
      if (text !== undefined) responses.push(text);
      size += text?.length ?? 0;
      if (size > listBytes) {
        const message = `the answers to a batch are over limits.listBytes of ${listBytes}. Make the calls one by one.`;
        this.end(failure('TOO_LARGE', message, { outcome: 'unknown' }));
      } else if (--left === 0 && responses.length > 0) {
        this.#channel.send(`[${responses.join(',')}]`);
      }
    };
    let next = 0;
    const handleSome = (): Remainder => {
      do this.#handle(batch[next++], collect);
      while (next < batch.length && !this.#channel.sliceIsOver?.());
      return next < batch.length ? handleSome : undefined;
    };
    return handleSome();
  }

  #handle(incoming: unknown, respond: (response?: object) => void): void {
    const message = (typeof incoming === 'object' && incoming !== null ? incoming : {}) as Incoming;
    const { jsonrpc, id, method, params = {} } = message;
    const validId = id === null || typeof id === 'string' || Number.isFinite(id);
    if (jsonrpc === '2.0' && method === undefined && validId && ('result' in message || 'error' in message)) {
      this.#settle(message);
      return respond();
    }
    if (
      jsonrpc !== '2.0' ||
      typeof method !== 'string' ||
      typeof params !== 'object' ||
      params === null ||
      (id !== undefined && !validId)
    ) {
      const why = typeof id === 'number' && !validId ? ': the id is too large to stay exact. Send it as a string.' : '';
      return respond(errorOf(validId ? id : null, Code.InvalidRequest, `Invalid Request${why}`));
    }
    const answer = (response: object) => respond(id === undefined ? undefined : response);
    if (!isMethod(method)) return answer(errorOf(id, Code.NoMethod, 'Method not found'));
    this.#call(method, Array.isArray(params) && params.length === 0 ? {} : params, (error, result = null) =>
      answer(error === undefined ? { jsonrpc: '2.0', id, result } : errorOf(id, codeOf(error), error.message, error)),
    );
  }

  /** The client's response to a delivery. */
  #settle({ id: tag, result, error }: Incoming): void {
    if (this.connection.state !== 'open') return;
    const refuse = (reason: string, data: unknown) =>
      this.connection.call('nack', { tag, reason: reason.slice(0, 2000), ...retryOf(data) }, () => {});
    if (error !== undefined && error !== null) return refuse(messageOf(error), error.data);
    const request = this.connection.wantsReply(tag as number);
    this.#call(
      'ack',
      { tag, reply: request ? result : undefined },
      (problem) => problem && refuse(problem.message, { retryable: false }),
    );
  }
}

/** Every member of a room is given the same batch. */
const texts = new WeakMap<Batch, string[]>();

/** Each message as JSON, without its opening brace. */
function textsOf(batch: Batch, room: string): string[] {
  if (!texts.has(batch))
    texts.set(
      batch,
      batch.publications.map((_, at) => toJson(batch.messageAt(at, room)).slice(1)),
    );
  return texts.get(batch)!;
}

function codeOf({ code }: Failure): number {
  if (code === 'INVALID_ARGUMENT') return Code.InvalidParams;
  return code === 'INTERNAL' ? Code.Internal : Code.Server;
}

function errorOf(id: unknown, code: number, message: string, data?: Failure): object {
  return { jsonrpc: '2.0', id, error: { code, message, data } };
}
