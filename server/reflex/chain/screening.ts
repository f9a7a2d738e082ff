import { now } from '../../../sdk/base/time.js';
import { type Failure, messageOf } from '../../../sdk/protocol/errors.js';
import { Forward, type Part } from '../../core/model/forward.js';
import { Message } from '../../core/model/message.js';
import type { Broker } from '../../operations/broker.js';
import { noteDecoded } from '../../core/queues/candidates.js';
import { applyExtras } from '../../operations/sends.js';
import type { Reflex } from '../reflex.js';
import type { Generation, Pass } from './generation.js';
import { causedBy, needsCause } from '../hops.js';
import { type Cause, senderOf } from '../rests.js';
import { changesOf, positionsFor } from './plans.js';
import { checkMessageVerdict, encodeBody, rejectionIn, withinRoom } from './verdicts.js';
import { messageView } from './views.js';
import type * as api from '../api.js';

const MAX_FORWARDS = 256;

/** The arriving message, or one that a `{ forward }` has added. */
interface Branch {
  message: Message;
  /** Absent from a change until another reflex looks. */
  view: api.Message | undefined;
  viewHasBody: boolean;
  /** The reflexes that match it now, as positions in `chain`, and how many of those it has passed. */
  chain: readonly Reflex[];
  positions: readonly number[];
  passed: number;
  /** Of the registry when `positions` was found, or `STALE` if its route or the chain has changed since. */
  version: number;
  /** The names of those that saw it while it matched others. */
  earlier: readonly string[];
}

const NONE: readonly never[] = [];
const STALE = -1;

function branchOf(
  message: Message,
  chain: Branch['chain'],
  positions: Branch['positions'],
  version: number,
  earlier: Branch['earlier'],
): Branch {
  return { message, view: undefined, viewHasBody: false, chain, positions, passed: 0, version, earlier };
}

function namesDone({ chain, positions, passed, earlier }: Branch): readonly string[] {
  return passed === 0 ? earlier : [...earlier, ...positions.slice(0, passed).map((position) => chain[position]!.name)];
}

/**
 * One message's trip through the `onMessage` hooks.
 *
 * Always takes the first matching reflex that has not seen the message. That is the listed order, and it also
 * brings in a reflex that matches only since a change of address or the arrival of a service.
 */
export class Screening implements Pass {
  readonly hook = 'onMessage';
  readonly cause: Cause;
  readonly #branches: Branch[];
  #current = 0;

  constructor(
    message: Message,
    positions: readonly number[],
    public generation: Generation,
    readonly broker: Broker,
  ) {
    this.cause = senderOf(message.route);
    this.#branches = [branchOf(message, generation.with.onMessage, positions, broker.registry.version, NONE)];
  }

  again(generation: Generation): this {
    this.generation = generation;
    this.#current = 0;
    for (const branch of this.#branches) branch.version = STALE;
    return this;
  }

  next(): Reflex | undefined {
    for (; this.#current < this.#branches.length; this.#current++) {
      const branch = this.#branches[this.#current]!;
      if (branch.version !== this.broker.registry.version) this.#rematch(branch);
      while (branch.passed < branch.positions.length) {
        const reflex = branch.chain[branch.positions[branch.passed++]!]!;
        if (branch.earlier === NONE || !branch.earlier.includes(reflex.name)) return reflex;
      }
    }
    return undefined;
  }

  #rematch(branch: Branch): void {
    const positions = positionsFor('onMessage', branch.message.route, this.generation, this.broker);
    branch.version = this.broker.registry.version;
    if (positions === branch.positions) return;
    branch.earlier = namesDone(branch);
    branch.chain = this.generation.with.onMessage;
    branch.positions = positions;
    branch.passed = 0;
  }

  call(reflex: Reflex): unknown {
    const { hooks } = reflex;
    let view;
    try {
      view = viewFor(reflex, this.#branches[this.#current]!);
    } catch (error) {
      // The sender's fault, which must not be logged as the reflex's.
      return { reject: `the body is ${messageOf(error)}`, code: 'INVALID_BODY' };
    }
    return needsCause(view.headers) ? callAsCaused(hooks, view) : hooks.onMessage!(view);
  }

  take(result: unknown): Failure | undefined {
    const refusal = rejectionIn(result, 'REJECTED');
    if (refusal !== undefined) return refusal;
    const branch = this.#branches[this.#current]!;
    const given = checkMessageVerdict(result);
    const verdict = branch.message.route.room === undefined ? given : { change: withinRoom(given) };
    const [first, ...others]: api.ForwardEntry[] = 'change' in verdict ? [verdict.change] : verdict.forward;
    for (const change of others) this.#fork(branch, change);
    if ((first!.required ?? first!.answers) !== undefined) {
      Forward.of(branch.message);
      branch.message.more.part = partOf(first!, branch.message, true);
    }
    this.#apply(branch, first!, branch.message.route.branch);
    return undefined;
  }

  #fork(from: Branch, change: api.ForwardEntry): void {
    const { message } = from;
    const forward = Forward.of(message);
    if (forward.messages.length === MAX_FORWARDS) throw new Error(`one message may become at most ${MAX_FORWARDS}`);
    const { headers, expiresAt, dueAt, orderKey, sticky } = message.more;
    const fork = new Message(message.route, message.seq, message.body);
    Object.assign(fork.more, { headers, expiresAt, dueAt, orderKey, sticky });
    forward.add(fork, partOf(change, message, false));
    const branch = branchOf(fork, NONE, NONE, STALE, namesDone(from));
    this.#apply(branch, change, forward.messages.length - 1);
    this.#branches.push(branch);
  }

  #apply(branch: Branch, change: api.MessageChange, number: number): void {
    const { message } = branch;
    const { limits } = this.broker;
    const { to, event, copies, priority, ttlMs, headers, delayMs, orderKey, sticky } = change;
    if ('body' in change) message.size = (message.body = encodeBody(change.body, limits)).length;
    if ((to ?? event ?? copies ?? priority) !== undefined || number !== message.route.branch)
      message.route = changesOf(message.route).after(change, number);
    // Only a forward knows how to make one answer of several.
    if (message.route.replies && message.route.copies !== 1) Forward.of(message);
    if (ttlMs !== undefined) message.more.expiresAt = now() + ttlMs;
    if ((headers ?? delayMs ?? orderKey ?? sticky) !== undefined)
      applyExtras(message, { headers, delayMs, orderKey, sticky }, limits.headerBytes);
    message.acceptedBy = message.verdicts = undefined;
    branch.view = undefined;
    branch.version = STALE;
  }
}

/** An entry wants no more of its message than the sender wanted of the one that it is made from. */
function partOf({ required = true, answers }: api.ForwardEntry, from: Message, first: boolean): Part {
  const whole = from.details!.part!;
  return { optional: whole.optional || !required, answers: whole.answers && (answers ?? first) };
}

function callAsCaused(hooks: api.Hooks, view: api.Message): unknown {
  return causedBy(view.headers, () => hooks.onMessage!(view));
}

/** Reflexes share a view, which gains the body when the first of them needs that. Throws if it is malformed. */
function viewFor({ hooks }: Reflex, branch: Branch): api.Message {
  if (branch.view !== undefined && (branch.viewHasBody || hooks.ignoresBodies)) return branch.view;
  const { message } = branch;
  const body = hooks.ignoresBodies ? undefined : message.body;
  const view = messageView(message, body, message.details?.headers, 1);
  if (body !== undefined) noteDecoded(body, view.body);
  branch.viewHasBody = body !== undefined;
  return (branch.view = view);
}
