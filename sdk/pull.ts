import { now } from './base/time.js';
import type { Client } from './client.js';
import type { PulledMessage } from './contract.js';
import { refuseUndefined } from './options.js';
import type { ReflexError } from './protocol/errors.js';
import type { Handed, Refusal } from './protocol/operations.js';
import type { MessageProfile } from './protocol/types.js';
import { encodeReply, refusalOf } from './inbox/answer.js';
import type { DeliveryChannel } from './inbox/delivery-channel.js';
import { Origin } from './inbox/handled.js';
import { Delivery } from './inbox/delivery.js';
import { parse, standardOf } from './standard-schema.js';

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
      const message = handed ? await takePulled(client, channel, handed) : undefined;
      if (message !== undefined) return message;
      again ||= handed !== null;
    }
  }
  return undefined;
}

/** Takes the new tag of what `get()` took over an earlier session. */
export function rebind(channel: DeliveryChannel, handed: Handed): void {
  // It is new here only if the answer to its `get` was lost.
  if (channel.inbox.isFresh(deliveryOf(channel, handed)))
    channel.session.tell('nack', { tag: handed.tag, unrun: 'unseen' });
}

function deliveryOf(channel: DeliveryChannel, handed: Handed): Delivery {
  const { body: _body, headers: _headers, ...envelope } = handed;
  const { origin, seq } = Origin.of(handed.id, channel.inbox.handled);
  const heading = { ...envelope, origin: origin.origin, stored: true };
  return new Delivery({ heading, origin, channel }, handed.tag, seq, handed.attempt);
}

/** What `get()` returns. Nothing if this process has settled the message or still holds it, or its schema refuses it. */
async function takePulled(
  client: Client,
  channel: DeliveryChannel,
  handed: Handed,
): Promise<PulledMessage | undefined> {
  const { inbox } = client;
  const { tag: _tag, request, aliveMs, body, ...envelope } = handed;
  const delivery = deliveryOf(channel, handed);
  const { origin } = delivery.route;
  if (!inbox.isFresh(delivery)) return undefined;
  origin.start(delivery);
  // Its caller may never settle it.
  delivery.release = () => origin.end(delivery);
  if (aliveMs !== undefined) delivery.keepAlive(aliveMs);

  let settled: Promise<void> | undefined;
  const settle = async (refusal: Refusal | undefined, reply?: unknown) => {
    if (!delivery.current.route.channel.open) await awaitRebinding(client, delivery);
    delivery.vacate();
    if (delivery.revoked) throw delivery.signal.reason;
    const { tag, route } = delivery.current;
    const { session } = route.channel;
    if (refusal === undefined) origin.add(delivery.seq, !request);
    try {
      await (refusal ? session.call('nack', { tag, ...refusal }) : session.call('ack', { tag, reply }));
    } catch (error) {
      if (request && !refusal) inbox.keepLost(delivery, encodeReply(reply, session.welcome.limits.bodyBytes));
      if (route.channel.open) throw error;
      inbox.owe(delivery, refusal);
      // The answer is given again if the message comes back here.
      throw Object.assign(error as ReflexError, { outcome: 'unknown' });
    }
  };
  const { schema, reply: replySchema } = client.options.events?.[handed.event] ?? {};
  const answer = async (reply: unknown) => {
    try {
      reply = await parse(standardOf(replySchema), reply, 'reply');
    } catch (error) {
      await settle(refusalOf(error));
      throw error;
    }
    return settle(undefined, reply);
  };
  try {
    return {
      ...envelope,
      body: await parse(standardOf(schema), body, 'body'),
      server: channel.serverName,
      ack: (reply) => (settled ??= request && standardOf(replySchema) ? answer(reply) : settle(undefined, reply)),
      nack: (reason = 'refused with nack()') => (settled ??= settle(refusalOf(reason))),
    };
  } catch (error) {
    inbox.onHandlerError(delivery, error);
    // If the link breaks first, the message comes again.
    return settle(refusalOf(error)).then(
      () => undefined,
      () => undefined,
    );
  }
}

/** Waits a bounded time for the delivery's server to be back, and to have said whether it is still held. */
async function awaitRebinding(client: Client, delivery: Delivery): Promise<void> {
  const { inbox, conditions } = client;
  const storeOf = ({ session }: DeliveryChannel) => session.welcome.server.storeId;
  const successor = () => [...inbox.channels].find((one) => storeOf(one) === storeOf(delivery.route.channel));
  inbox.settling++;
  await conditions.within(
    client.connectTimeoutMs,
    () => delivery.revoked || client.state.is === 'closed' || !!successor(),
  );
  await successor()?.caughtUp(delivery.id);
  inbox.settling--;
  conditions.check();
}
