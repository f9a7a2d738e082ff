import { Lru } from '../../base/lru.js';
import { now, within } from '../../base/time.js';
import type { RequestOptions } from '../../contract.js';
import { type Outbox, tooLarge } from '../../outbox/outbox.js';
import { decode } from '../../protocol/decode.js';
import { encode } from '../../protocol/encode.js';
import { messageOf, ReflexError } from '../../protocol/errors.js';
import type { Profile } from '../../protocol/profile.js';
import { requestTimeoutMs } from '../../protocol/types.js';
import type { Session } from '../../session.js';
import { DirectCall } from './call.js';

/** How long requests that could not go directly are sent the usual way before it is tried again. */
const FALLBACK_MS = 10_000;
const MAX_FALLBACKS = 1024;

/** As much of a client as a direct request needs. */
interface Sender {
  readonly outbox: Outbox;
  readonly latest: Session;
}

const fallbacks = new WeakMap<Sender, Lru<string, number>>();

/**
 * Asks the server for a worker, and takes the body there. The worker tells the server whether its handler ran, so
 * going through the server after all never runs a request twice.
 */
export async function requestDirectly(
  client: Sender,
  to: Profile,
  event: string,
  body: unknown,
  options: RequestOptions,
): Promise<unknown> {
  const usual = { ...options, direct: undefined };
  const route = JSON.stringify([to, event]);
  const known = fallbacks.get(client) ?? new Lru<string, number>(MAX_FALLBACKS);
  const needsServer = options.sticky || options.idempotencyKey !== undefined;
  if (needsServer || now() < (known.get(route) ?? 0)) return client.outbox.send('request', to, event, body, usual);

  const encoded = encode(body);
  const { bodyBytes } = client.latest.welcome.limits;
  if (encoded.length > bodyBytes) throw tooLarge(encoded, 'bodyBytes', bodyBytes);
  const deadline = now() + Math.min(options.timeoutMs ?? requestTimeoutMs(options), options.ttlMs ?? Infinity);
  let call: DirectCall | undefined;
  try {
    const ran = await client.outbox.send('request', to, event, undefined, options, (ticket, session) => {
      // A second ticket comes only if the worker has handed the first back unused.
      call?.end();
      call = new DirectCall(ticket, encoded, bodyBytes);
      // Ends the worker's wait for a body that will not come.
      call.reply.catch(
        (error: NodeJS.ErrnoException) => error.syscall === 'connect' && session.tell('clear', { id: ticket.id }),
      );
    });
    if (ran) return await inTime(call!.reply, deadline, event);
  } catch (error) {
    if ((error as ReflexError).code !== 'NOT_DIRECT') throw error;
  } finally {
    call?.end();
  }

  known.set(route, now() + FALLBACK_MS);
  fallbacks.set(client, known);
  const timeoutMs = Math.max(deadline - now(), 1);
  return client.outbox.send('request', to, event, decode(encoded), { ...usual, timeoutMs });
}

async function inTime(reply: Promise<unknown>, deadline: number, event: string): Promise<unknown> {
  const lost = (code: string, why: string) =>
    new ReflexError(code, `"${event}" was handled, but its reply ${why}`, { outcome: 'unknown' });
  if (!(await within(deadline - now(), reply))) throw lost('TIMEOUT', 'did not come within its timeoutMs');
  return reply.catch((error: unknown) => Promise.reject(lost('DISCONNECTED', `was lost: ${messageOf(error)}`)));
}
