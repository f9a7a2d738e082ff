import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { ReflexError, toFailure } from '../../sdk/protocol/errors.js';
import type { GatewayLimits } from '../config/web.js';
import { type Format, json } from './formats.js';
import { traceOf } from './message.js';
import { challengesFor, HttpError, statusOf } from './problems.js';

const EXPOSED_HEADERS = 'Location, Retry-After, Preference-Applied, traceparent, tracestate';

/** What all the calls in progress hold. */
export interface Load {
  readonly limits: GatewayLimits;
  calls: number;
  bytes: number;
}

/** One HTTP request and its response. It counts in the load until both its work and its response have ended. */
export class Exchange {
  /** Whether there was room for it when it came. */
  readonly admitted: boolean;
  format: Format = json;
  /** Called if the caller goes away before it is answered. */
  onHangUp: (() => void) | undefined = undefined;
  readonly #headers: string[] = [];
  #bytes = 0;
  #closed = false;
  #answered = false;

  constructor(
    readonly request: IncomingMessage,
    readonly response: ServerResponse,
    readonly load: Load,
  ) {
    this.admitted = ++load.calls <= load.limits.calls;
    // An app that embeds the server may hand over a call whose caller has left.
    this.#closed = response.closed;
    response.on('close', () => {
      this.#closed = true;
      if (this.#answered) this.#release();
      else this.onHangUp?.();
    });
    if (request.method === 'GET' || request.method === 'HEAD') this.set('cache-control', 'no-store');
    // The listener has refused every origin that is not allowed.
    const { origin } = request.headers;
    if (origin !== undefined) {
      this.set('access-control-allow-origin', origin).set('access-control-allow-credentials', 'true');
      this.set('access-control-expose-headers', EXPOSED_HEADERS).set('vary', 'Origin');
    }
    const trace = traceOf(request.headers);
    if (trace !== undefined) this.#headers.push(...Object.entries(trace).flat());
  }

  set(name: string, value: string): this {
    this.#headers.push(name, value);
    return this;
  }

  assertWanted(): void {
    if (this.#closed) throw hungUp();
  }

  /** Reads the body. What is left of one that is refused is discarded, so that its sender gets to read why. */
  receive(maxBytes: number, limitName: string): Buffer | Promise<Buffer> {
    const { request, load } = this;
    const { bufferBytes, receiveMs } = load.limits;
    if (bufferBytes < maxBytes) return this.receive(bufferBytes, 'gateway.bufferBytes');
    this.assertWanted();
    const length = Number(request.headers['content-length']);
    if (length > maxBytes) throw tooLarge(maxBytes, limitName);
    if (request.readableEnded)
      throw new ReflexError('INVALID_CONFIG', 'the body has been read. Call server.handle() before any body parser.');
    if (request.readableLength === length && load.bytes + length <= bufferBytes) {
      this.#hold(length);
      return request.read(length) as Buffer;
    }

    return new Promise((resolve, reject) => {
      const chunks: Buffer[] = [];
      const finish = (error?: ReflexError) => {
        clearTimeout(timer);
        this.onHangUp = undefined;
        request.off('data', onData).off('end', finish);
        if (error === undefined) resolve(chunks.length === 1 ? chunks[0]! : Buffer.concat(chunks));
        else reject(error);
      };
      const onData = (chunk: Buffer) => {
        chunks.push(chunk);
        this.#hold(chunk.length);
        if (this.#bytes > maxBytes) finish(tooLarge(maxBytes, limitName));
        else if (load.bytes > bufferBytes) finish(overloaded('bufferBytes'));
        else if (this.#bytes === length) finish();
      };
      const timer = setTimeout(() => {
        this.set('connection', 'close');
        finish(new HttpError(408, 'TIMEOUT', `the body did not arrive within gateway.receiveMs of ${receiveMs}`));
      }, receiveMs);
      this.onHangUp = () => finish(hungUp());
      request.on('data', onData).on('end', finish);
    });
  }

  /** Answers with a value in the caller's format. */
  reply(status: number, value: unknown): void {
    const text = this.format.write(value);
    this.end(text === undefined ? 204 : status, text);
  }

  fail(error: unknown): void {
    const reason = toFailure(error);
    const { status, text } = this.format.fault(reason, error instanceof HttpError ? error.status : statusOf(reason));
    const retryAfterMs = reason.retryAfterMs ?? (status === 429 || status === 503 ? 1000 : undefined);
    if (retryAfterMs !== undefined) this.set('retry-after', `${Math.ceil(retryAfterMs / 1000)}`);
    const challenges = status === 401 ? challengesFor(this.request) : [];
    for (const challenge of challenges) this.set('www-authenticate', challenge);
    // Java's client may hang if it is asked for a password while it is still sending.
    const mustWait = !this.request.complete && challenges.some((one) => one.startsWith('Basic'));
    if (mustWait) void this.#discardBody().then(() => this.end(status, text));
    else this.end(status, text);
  }

  /** It does not count as a call meanwhile, or strangers could take every place by sending slowly. */
  async #discardBody(): Promise<void> {
    const signal = AbortSignal.timeout(this.load.limits.receiveMs);
    this.load.calls--;
    await once(this.request.resume(), 'end', { signal }).catch(() => {});
    this.load.calls++;
  }

  end(status: number, text?: string): void {
    const { response } = this;
    this.#answered = true;
    if (this.#closed) return this.#release();
    // An app that embeds the server may have answered meanwhile, on a timeout of its own.
    if (response.headersSent) return;
    if (text !== undefined) {
      const length = Buffer.byteLength(text);
      this.#hold(length);
      this.set('content-type', this.format.contentType).set('content-length', `${length}`);
      // A browser would run a reply that XHTML elements have been put in.
      if (this.format !== json) this.set('content-security-policy', "sandbox; default-src 'none'");
    }
    response.writeHead(status, this.#headers).end(text);
    if (!response.writableFinished && response.writableLength > 0)
      response.setTimeout(this.load.limits.receiveMs, () => response.destroy());
  }

  #hold(bytes: number): void {
    this.#bytes += bytes;
    this.load.bytes += bytes;
  }

  #release(): void {
    this.load.calls--;
    this.load.bytes -= this.#bytes;
  }
}

export function overloaded(limit: keyof GatewayLimits): ReflexError {
  return new ReflexError('CAPACITY_EXCEEDED', `the HTTP calls in progress are at gateway.${limit}. Try again shortly.`);
}

function tooLarge(maxBytes: number, limitName: string): ReflexError {
  return new ReflexError('TOO_LARGE', `the body is over the server's ${limitName} of ${maxBytes}`);
}

function hungUp(): ReflexError {
  return new ReflexError('ABORTED', 'the caller has hung up');
}
