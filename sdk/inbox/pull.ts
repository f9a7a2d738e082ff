import { now } from '../base/time.js';
import type { Client } from '../client.js';
import type { PulledMessage } from '../contract.js';
import { refuseUndefined } from '../options.js';
import { ReflexError } from '../protocol/errors.js';
import type { Handed } from '../protocol/operations.js';
import type { MessageProfile } from '../protocol/types.js';
import { encodeReply, refusalOf } from './answer.js';
import type { DeliveryChannel } from './delivery-channel.js';
import { Origin } from './handled.js';
import type { Inbox } from './inbox.js';
import { Delivery } from './delivery.js';

/** How long `get()` waits on the preferred server at a time: with others connected, only listed, or none. */
const GET_SLICE_MS = { shared: 250, listed: 2000, alone: 60_000 };

/** Asks each connected server for a match, and waits for one at the preferred server, which is asked last. */
export async function pull(
  client: Client,
  match: MessageProfile,
  timeoutMs: number,
): Promise<PulledMessage | undefined> {
  const { inbox, connector } = client;
  const deadline = now() + timeoutMs;
  for (let again = true; again || now() < deadline;) {
    again = false;
    const primary = await client.session();
    const channels = [...inbox.channels].sort((a, b) => +(a.session === primary) - +(b.session === primary));
    const sliceMs = channels.length > 1 ? GET_SLICE_MS.shared : GET_SLICE_MS[connector.alone ? 'alone' : 'listed'];
    for (const channel of channels) {
      const leftMs = Math.min(Math.max(0, Math.ceil(deadline - now())), sliceMs);
      const params = { match: refuseUndefined(match), timeoutMs: channel.session === primary ? leftMs : 0 };
      const handed = await channel.session.call('get', params).catch((error: unknown) => {
        if (channel.open) throw error;
      });
      const message = handed ? takePulled(inbox, channel, handed) : undefined;
      if (message !== undefined) return message;
      again ||= handed !== null;
    }
  }
  return undefined;
}

/** Asks a new session for what `get()` took over one that has ended, so that it goes to no other service meanwhile. */
export async function reclaim(inbox: Inbox, channel: DeliveryChannel): Promise<void> {
  for (const [id, delivery] of inbox.pulled) {
    if ((delivery.repeats?.at(-1) ?? delivery).route.channel.open) continue;
    const handed = await channel.session.call('get', { match: { id } });
    if (delivery.release === undefined) inbox.pulled.delete(id);
    // One that is new here has been refused meanwhile, with no link to say so.
    if (handed !== null) await takePulled(inbox, channel, handed)?.nack();
  }
}

/** What `get()` returns, or nothing if this process has already handled the message or still holds it. */
function takePulled(inbox: Inbox, channel: DeliveryChannel, handed: Handed): PulledMessage | undefined {
  const { tag, request, aliveMs, body, ...envelope } = handed;
  const { origin, seq } = Origin.of(handed.id, channel.handled);
  const heading = { ...envelope, origin: origin.origin, request, stored: true };
  const delivery = new Delivery({ heading, origin, channel }, tag, seq, handed.attempt);
  if (origin.has(seq) && !inbox.isFresh(delivery)) return undefined;
  const holder = origin.delivery(seq);
  // It came back because a link broke, not because its time ran out: the first holder settles this delivery.
  if (holder !== undefined && !holder.revoked) return void (holder.repeats ??= []).push(delivery);
  if (holder !== undefined) origin.end(holder);
  origin.start(delivery);
  // Its caller may never settle it.
  delivery.release = () => {
    origin.end(delivery);
    inbox.pulled.delete(handed.id);
  };
  inbox.pulled.set(handed.id, delivery);

  if (aliveMs !== undefined) delivery.keepAlive(aliveMs);
  let settled: Promise<void> | undefined;
  const settle = async (call: (current: Delivery) => Promise<unknown>) => {
    delivery.vacate();
    if (delivery.revoked)
      throw new ReflexError('TIMEOUT', `message ${handed.id} was not settled within its event's timeoutMs`);
    await call(delivery.repeats?.at(-1) ?? delivery);
  };
  return {
    ...envelope,
    body,
    server: channel.serverName,
    ack: (reply) =>
      (settled ??= settle((current) => {
        const { session } = current.route.channel;
        origin.add(seq, !request);
        return session.call('ack', { tag: current.tag, reply }).catch((error: unknown) => {
          if (session.ended !== undefined) inbox.pulled.set(handed.id, delivery);
          if (request) inbox.keepLost(delivery, encodeReply(reply, session.welcome.limits.bodyBytes));
          throw error;
        });
      })),
    nack: (reason = 'refused with nack()') =>
      (settled ??= settle((current) =>
        current.route.channel.session.call('nack', { tag: current.tag, ...refusalOf(reason) }),
      )),
  };
}
