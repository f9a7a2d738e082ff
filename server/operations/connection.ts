import type { Deadline } from '../../sdk/base/deadlines.js';
import { fromSystemTime } from '../../sdk/base/time.js';
import type { Span } from '../../sdk/protocol/bytes.js';
import { failure, type Failure, ReflexError, toFailure } from '../../sdk/protocol/errors.js';
import type { Method, Welcome } from '../../sdk/protocol/operations.js';
import { unlimitedAbort } from '../base/abort.js';
import { hasMoreValues } from '../base/values.js';
import type { Limits } from '../config/limits.js';
import type { Lane } from '../core/model/lane.js';
import type { Attachment, Link } from '../core/model/link.js';
import type { Eventually } from '../core/model/policy.js';
import type { Route } from '../core/model/route.js';
import type { Service } from '../core/model/service.js';
import type { Joins } from '../rooms/joins.js';
import type { RoomClient, RoomLink } from '../rooms/types.js';
import type { Broker } from './broker.js';
import type { Peer } from './peer.js';
import type { Connections } from './connections.js';
import { ScanQueue } from './scan-queue.js';
import { shape } from './shapes.js';
import { checkListing, checkProfile, excessDepthOf, tooManyValues } from './sizes.js';
import type { PreAuthenticated } from './pre-authenticated.js';
import { type Operation, operations, type CallClass } from './table.js';

/** A link as an encoding provides it. */
export interface Wire extends Link, RoomLink {
  /** For an encoding whose sends are calls: resolves or rejects as the send numbered `seq` does. */
  awaitOutcome?(seq: number, route: Route): Promise<unknown>;
  /** Whether anything has come from the peer since this was last asked. It also asks the peer for a sign of life. */
  beat(): boolean;
  /** For an encoding that can: compresses frames of more than `bytes` in both directions. */
  compressAbove?(bytes: number): void;
  /** The peer has been welcomed, and may send all that the limits allow. */
  welcomed(): void;
  /** Says why, and closes the transport. */
  end(reason: Failure): void;
}

export type Answer = (error: Failure | undefined, result?: unknown) => void;

type Call = [method: Method, params: unknown, answer: Answer];

const checks = new Map(
  Object.entries(operations).map(([method, { params }]) => [method, shape<never>(params, method)]),
);

function tooManyCalls(limit: keyof Limits): Failure {
  return failure('CAPACITY_EXCEEDED', `too many calls are unanswered (limits.${limit})`);
}

export function isMethod(method: unknown): method is Method {
  return checks.has(method as string);
}

export function connectionOf(service: Service | undefined): Connection | undefined {
  return service?.attachment instanceof Connection ? service.attachment : undefined;
}

/** One peer, whatever its transport and encoding: runs its calls, and lets go of what it holds when it ends. */
export class Connection implements Attachment, RoomClient {
  readonly broker: Broker;
  /** These are set by `hello`, which comes before any other operation. */
  service!: Service;
  lane!: Lane;
  process!: Attachment['process'];
  durable = false;
  mayReturn: boolean | undefined = undefined;
  /** Set before hello, if at all. */
  preAuth: PreAuthenticated | undefined = undefined;
  state: 'new' | 'greeting' | 'open' | 'left' | 'closed' = 'new';
  watchers: Map<number, () => void> | undefined = undefined;
  joins: Joins | undefined = undefined;
  silentBeats = 0;
  graceMs: number | undefined = undefined;
  /** Until hello, the time it has to say it; after that, the expiry of its credentials. */
  deadline: Deadline<Connection> | undefined = undefined;
  /** Calls that wait for the welcome. */
  #early: Call[] | undefined = undefined;
  #pending: Record<CallClass, number> | undefined = undefined;
  #scans: ScanQueue | undefined = undefined;
  #leaving: AbortController | undefined = undefined;

  constructor(
    readonly context: Connections,
    readonly link: Wire,
    public peer: Peer,
  ) {
    this.broker = context.broker;
  }

  get address(): string {
    return this.peer.address;
  }

  get isCalling(): boolean {
    return this.#pending !== undefined && this.#pending.calls > 0;
  }

  /** Aborts when the connection ends. */
  get signal(): AbortSignal {
    return (this.#leaving ??= unlimitedAbort()).signal;
  }

  /** Runs an operation. `answer` is called once, at once if the operation needs no waiting. */
  call(method: Method, params: unknown, answer: Answer): void {
    if (method === 'hello' && this.state === 'new') return this.#greet(params, answer);
    // A peer that needs no name or token may leave its hello out.
    if (this.state === 'new') this.#greet({}, () => {});
    if (this.state === 'greeting' && this.#early!.length < this.broker.limits.pendingCalls) {
      return void this.#early!.push([method, params, answer]);
    }
    if (this.state === 'left' || this.state === 'closed') return answer(failure('CLOSED', 'this connection has ended'));
    if (method === 'hello') return answer(failure('INVALID_ARGUMENT', 'hello comes once, before any other call'));
    if (this.state === 'greeting') return answer(tooManyCalls('pendingCalls'));
    const { countsAs = 'calls' } = operations[method];
    if (countsAs === 'none') return this.#run(method, params, answer);
    const limit = countsAs === 'results' ? 'pendingResults' : 'pendingCalls';
    const pending = (this.#pending ??= { calls: 0, results: 0, upkeep: 0 });
    if (pending[countsAs] >= this.broker.limits[limit]) return answer(tooManyCalls(limit));
    pending[countsAs]++;
    this.#run(method, params, (error, result) => {
      pending[countsAs]--;
      answer(error, result);
    });
  }

  /** Whether the delivery that it holds under this tag is to be answered with a reply. */
  wantsReply(tag: number): boolean {
    return this.broker.held(this, tag)?.message.route.heading.request === true;
  }

  checkSize(body: Span): Span {
    const excess = this.excessOf(body);
    if (excess === undefined) return body;
    throw excess;
  }

  /** Why a body or reply is too large, if it is. */
  excessOf(body: Span): ReflexError | undefined {
    const { limits } = this.broker;
    if (body.length <= limits.bodyBytes)
      return hasMoreValues(body, limits.bodyValues) ? tooManyValues(limits) : excessDepthOf(body, limits);
    const message = `${body.length} bytes is over the server's limits.bodyBytes of ${limits.bodyBytes}`;
    return new ReflexError('TOO_LARGE', message);
  }

  requireJoin(operation: string, room: string): Eventually<void> {
    return this.context.access.require({ operation, permission: 'join', room }, this.peer);
  }

  assertOpen(): void {
    if (this.state === 'closed' || this.state === 'left')
      throw new ReflexError('DISCONNECTED', 'the connection has ended');
  }

  setPeer(peer: Peer): void {
    const { deadlines } = this.context;
    this.peer = peer;
    if (this.lane !== undefined) this.lane.peer = peer;
    deadlines.cancel(this.deadline);
    const expires = peer.expiresAt !== undefined && this.state !== 'closed';
    this.deadline = expires ? deadlines.add(fromSystemTime(peer.expiresAt!), this) : undefined;
  }

  /** Asks the reflexes again who this is. Its mail belongs to the user it was, so it cannot become another. */
  async reauthenticate(token = this.peer.token): Promise<void> {
    if (this.preAuth !== undefined) return;
    const peer = await this.context.access.authenticate({ ...this.peer, token });
    if (peer.user === this.peer.user && peer.namespace === this.peer.namespace) return this.setPeer(peer);
    throw new ReflexError('UNAUTHENTICATED', 'the credentials of this connection now belong to another user');
  }

  /** For when no more of its sends will be taken up. `known` is the last that an earlier connection has passed on. */
  tellUnread(known = 0): void {
    if (this.state !== 'open' || this.link.awaitOutcome !== undefined) return;
    this.link.notify('unread', Math.max(known, this.lane.deciding?.seq ?? this.lane.decided) + 1);
  }

  unwatch(watch: number): void {
    this.watchers?.get(watch)?.();
    this.watchers?.delete(watch);
  }

  /** Lets go of its rooms, watches, lane and service. `leave` sees to the service, if this connection still has it. */
  depart(leave: () => void): void {
    if (this.state !== 'closed') this.state = 'left';
    this.#leaving?.abort();
    this.joins?.close();
    for (const watch of this.watchers?.keys() ?? []) this.unwatch(watch);
    if (this.broker.stopped) {
      // The service stays as it is for the next start, but the timer of a waiting get would keep the process alive.
      this.service?.cancelGets();
      return;
    }
    if (this.lane?.attachment === this) this.broker.releaseLane(this.lane);
    if (this.service?.attachment === this) leave();
  }

  close(reason: Failure, graceMs?: number): void {
    if (this.state === 'closed') return;
    this.graceMs = graceMs;
    this.context.remove(this, reason);
    this.state = 'closed';
    this.link.end(reason);
    this.depart(() => this.broker.disconnect(this.service));
  }

  #greet(params: unknown, answer: Answer): void {
    this.state = 'greeting';
    const early: Call[] = (this.#early = []);
    this.#run('hello', params, (error, welcome) => {
      // Two hellos with one secret may both claim the lane before either is attached to it.
      if (error === undefined && this.lane.attachment !== undefined)
        error = failure('DISCONNECTED', 'the client has connected again');
      // Nothing may come between the welcome and the replay, or they would disagree.
      answer(error, error === undefined ? this.#upToDate(welcome as Welcome) : undefined);
      this.#early = undefined;
      if (error !== undefined) {
        for (const [, , answerEarly] of early) answerEarly(error);
        return this.close(error);
      }
      if (this.state === 'closed') return this.broker.releaseLane(this.lane);
      this.state = 'open';
      this.link.welcomed();
      this.context.opened(this);
      this.lane.attach(this);
      this.broker.start(this);
      for (const call of early) this.call(...call);
    });
  }

  /** An older connection may have sent more since the welcome was made. */
  #upToDate(welcome: Welcome): Welcome {
    return { ...welcome, ...this.preAuth?.welcome?.(this), received: Math.max(welcome.received, this.lane.received) };
  }

  #queueScan(run: () => unknown, lists: boolean): unknown {
    const checked = (items: unknown) => (checkListing(items, this.broker.limits), items);
    const list = () => {
      const items = run();
      return items instanceof Promise ? items.then(checked) : checked(items);
    };
    return (this.#scans ??= new ScanQueue()).run(lists ? list : run, lists);
  }

  #run(method: Method, params: unknown, answer: Answer): void {
    const operation = operations[method] as Operation<Method>;
    const { permission, cost } = operation;
    const isSend = permission === 'send' && operation.countsAs === 'none';
    let result: unknown;
    const fail = (error: unknown) => {
      if (!(error instanceof ReflexError)) this.broker.log.error({ err: error, method }, 'an operation failed');
      const reason = toFailure(error);
      // A refused send has been reported with its message, and being passed over is no refusal.
      if (!(isSend && result !== undefined) && reason.code !== 'NOT_NEEDED')
        this.context.observers.refused(method, reason, this.peer);
      answer(reason);
    };
    try {
      const checked = checks.get(method)!(params ?? {});
      const { match, to } = checked as { match?: object; to?: object };
      if (!isSend) checkProfile(match ?? to ?? '', `the profile for ${method}`);
      const asksItself =
        permission === 'own' || permission === 'send' || permission === 'register' || permission === 'join';
      const allowed = asksItself
        ? undefined
        : this.context.access.require({ operation: method, permission, params: checked }, this.peer);
      const run = () => {
        this.assertOpen();
        return operation.run(this, checked);
      };
      const start = cost === undefined ? run : () => this.#queueScan(run, cost === 'listing');
      result = allowed instanceof Promise ? allowed.then(start) : start();
    } catch (error) {
      return fail(error);
    }
    if (result instanceof Promise) result.then((value) => answer(undefined, value), fail);
    else answer(undefined, result);
  }
}
