import { failure, type Failure, toFailure } from '../../../sdk/protocol/errors.js';
import type { Outcome } from '../../../sdk/protocol/operations.js';
import { taskTime } from '../../base/clock.js';
import type { Committer } from '../../store/committer.js';
import type { Message } from '../model/message.js';
import type { Runtime } from '../model/runtime.js';
import { checkBody } from '../queues/candidates.js';
import type { Capacity } from '../queues/capacity.js';
import type { Room } from './room.js';
import type { Rooms } from './rooms.js';
import { sizeOf } from './rows.js';

interface Deps extends Runtime {
  readonly capacity: Capacity;
  readonly committer: Committer;
  readonly rooms: Rooms;
  readonly admission: { readonly refusals: WeakMap<Message, Failure> };
}

/** Accepts or refuses publications that the reflexes have passed. */
export class Publishing {
  /** Of the transient messages that have had to wait for a commit, since one was last waited for. */
  #heldBytes = 0;

  constructor(readonly deps: Deps) {}

  /** Gives the reason to refuse it, or what its sender is to know of it. A promise says when to try again. */
  accept(message: Message): Failure | Outcome | undefined | Promise<unknown> {
    const { route } = message;
    const refusal = this.#check(message);
    if (refusal !== undefined) return refusal;
    const room = this.deps.rooms.find(route.lane.namespace, route.room!);
    message.acceptedAt = taskTime();
    if (!route.stored) return this.#pass(message, room);
    return room === undefined ? this.#load(message) : this.#append(message, room);
  }

  #check(message: Message): Failure | undefined | Promise<unknown> {
    const { room, event } = message.route;
    const events = this.deps.policy.roomRules(room!)?.events;
    if (events === undefined || events.has(event)) return checkBody(message, events?.get(event)?.validator);
    const known = [...events.keys()].join(', ');
    return failure('INVALID_ARGUMENT', `the room "${room}" has no event "${event}". Its events are: ${known}.`);
  }

  #load(message: Message): Promise<unknown> {
    const { admission, rooms } = this.deps;
    const { lane, room } = message.route;
    return rooms
      .load(lane.namespace, room!)
      .catch((error: unknown) => admission.refusals.set(message, { ...toFailure(error), outcome: 'refused' }));
  }

  /** A room that is not in memory has no members. */
  #pass(message: Message, room: Room | undefined): Promise<unknown> | undefined {
    const { committer, limits } = this.deps;
    if (room?.isWriting && (this.#heldBytes += message.size + 256) > limits.queueTransientBytes)
      return committer.flush().then(() => (this.#heldBytes = 0));
    if (room?.audience.isEmpty === false) room.pass(message.route, publicationOf(message));
    message.rank = 1;
    return undefined;
  }

  #append(message: Message, room: Room): Failure | Outcome | Promise<unknown> {
    const { capacity, committer, limits, rooms } = this.deps;
    // Were that commit to fail, later messages would not be refused with this one, and their positions would be wrong.
    if (committer.withoutBodies) return committer.flush();
    const publication = publicationOf(message);
    const bytes = sizeOf(publication);
    if (rooms.savedBytes + rooms.unsavedBytes + bytes > limits.roomBytes)
      return capacity.full("the rooms' share of the store", 'roomBytes');
    if (bytes > capacity.diskRoom)
      return failure('STORE_FAILED', "the server's disk is nearly full, and what is left is kept for acknowledgements");
    capacity.diskRoom -= bytes;
    rooms.unsavedBytes += bytes;
    committer.incomingBytes += bytes;
    const note = { position: room.append(message.route, publication, rooms.terms) };
    room.isRecent = true;
    rooms.touch(room);
    message.kept = 1;
    // So that it shares a frame with the confirmation.
    rooms.afterCommit.push(message.route.lane.withhold(message.seq, note));
    return note;
  }
}

function publicationOf({ seq, details, body }: Message) {
  return { seq, headers: details?.headers, body: body! };
}
