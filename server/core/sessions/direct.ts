// A direct request is an ordinary one with no body. Its lease holds a worker's slot while the bodies go past the server.
import { randomBytes } from 'node:crypto';
import type { Span } from '../../../sdk/protocol/bytes.js';
import { encode } from '../../../sdk/protocol/encode.js';
import { failure, type Failure } from '../../../sdk/protocol/errors.js';
import type { Ticket } from '../../../sdk/protocol/types.js';
import { isLoopback } from '../../base/loopback.js';
import type { Consumer } from '../model/consumer.js';
import type { Message } from '../model/message.js';
import type { Policy } from '../model/policy.js';
import type { Route } from '../model/route.js';

const NAME_BYTES = 16;
const KEY_BYTES = 32;

/** Drawn for many tickets at once, since one draw costs more than the rest of a request. */
let entropy = Buffer.alloc(0);

/** Why a request on this route must bring its body here, if it must. The SDK then sends it the usual way. */
export function directRefusal(policy: Policy, route: Route, consumers: readonly Consumer[]): Failure | undefined {
  const refuse = (why: string) => failure('NOT_DIRECT', `"${route.event}" must go through the server: ${why}`);
  if (policy.seesBodies(route)) return refuse('a reflex sees its body');
  for (const { service, validator, compiled } of consumers) {
    if (validator !== undefined || compiled.replyValidator !== undefined) return refuse('a schema checks it');
    if (!policy.allowsDirect(service.identity.name, route.event))
      return refuse('"direct" in server.json does not list it');
  }
  return undefined;
}

/** Gives the caller a ticket for this worker, and returns the body that gives the worker the same. */
export function issueTicket(message: Message, consumer: Consumer): Span | Failure {
  const { attachment, declaration } = consumer.service;
  const caller = message.route.lane.attachment;
  const host = attachment!.address === 'in-process' ? '127.0.0.1' : attachment!.address;
  const isLocal = (address: string) => address === 'in-process' || isLoopback(address);
  const reachable = caller !== undefined && (caller.address === host || isLocal(caller.address) || !isLocal(host));
  if (declaration.directPort === undefined || consumer.pull || !reachable)
    return failure('NOT_DIRECT', 'the worker takes no direct requests from this caller');

  const ticket = newTicket();
  caller.link.notify('ticket', { id: message.id, host, port: declaration.directPort, ...ticket });
  return encode(ticket);
}

/** One that no caller has. The worker answers what became of the request's earlier ticket. */
export function blankTicket(): Span {
  return encode(newTicket());
}

function newTicket(): Ticket {
  if (entropy.length === 0) entropy = randomBytes(128 * (NAME_BYTES + KEY_BYTES));
  const name = entropy.toString('hex', 0, NAME_BYTES);
  const key = entropy.toString('base64', NAME_BYTES, NAME_BYTES + KEY_BYTES);
  entropy = entropy.subarray(NAME_BYTES + KEY_BYTES);
  return { name, key };
}
