import { nodeOnly } from '#node-only';
import type { Client, CloseOptions, ServiceEvents, State } from './client.js';
import type * as C from './contract.js';
import { pull } from './pull.js';
import { checkCallOptions, checkListener, invalid, isObject, refuseUndefined, type UntypedOptions } from './options.js';
import type { AnySendOptions } from './outbox/send-options.js';
import type { AdminOperations } from './protocol/admin.js';
import type { ClearFilter, JobPage, JobQuery } from './protocol/jobs.js';
import { changeablePartOf, clearedByAny, type Method, type Params, type Result } from './protocol/operations.js';
import type { WorkerInfo } from './protocol/pools.js';
import { fieldsOf, type Profile, type ProfileFields } from './protocol/profile.js';
import type { HistoryOptions, Member, Published } from './protocol/rooms.js';
import type * as T from './protocol/types.js';
import { awaitResult, type ResultOptions } from './results.js';
import type { JoinOptions, MessageOf, PublishOptions, Room } from './rooms/options.js';
import type { ServerInfo } from './session.js';

type To<Contract> = C.To<Contract>;
type Event<Contract, Addressee> = C.EventName<C.EventsOf<Contract, Addressee>>;
type Body<Contract, Addressee, Name> = C.BodyOf<C.EventsOf<Contract, Addressee>, Name>;

/** A connected service. `Contract` types what it sends, and `Own` the events that it receives. */
export class Service<Contract = C.AnyContract, Own = Contract[keyof Contract]> {
  readonly #client: Client;
  #declaring: Promise<unknown> = Promise.resolve();

  constructor(client: Client) {
    this.#client = client;
  }

  /** Its id on the current server. */
  get id(): string {
    return this.#client.latest.welcome.id;
  }

  /** The server that it sends to, or last did. */
  get server(): ServerInfo {
    return this.#client.latest.server;
  }

  /** Its instance id, params and links, if it is a worker of a pool. */
  get worker(): WorkerInfo | undefined {
    return this.#client.latest.welcome.worker;
  }

  get state(): State {
    return this.#client.state;
  }

  /** Returns a function that removes the listener. */
  on<Name extends keyof ServiceEvents>(name: Name, listener: (value: ServiceEvents[Name]) => void): () => void {
    if (!['state', 'undeliverable', 'sessionEnded', 'error'].includes(name)) {
      throw invalid(
        `on() takes 'state', 'undeliverable', 'sessionEnded' or 'error'. To receive "${name}", use "events" or addEvent().`,
      );
    }
    checkListener('on(name, listener)', listener);
    return this.#client.events.on(name, listener);
  }

  /** One copy, to one candidate. By default it resolves once the message is on the server's disk. */
  send<const A extends To<Contract>, E extends Event<Contract, A>>(
    to: A,
    event: E,
    body: Body<Contract, A, E>,
    options?: C.SendOptions,
  ): Promise<T.Sent> {
    return this.#send('send', to, event, body, options) as Promise<T.Sent>;
  }

  /** A copy for each candidate. */
  broadcast<const A extends To<Contract>, E extends Event<Contract, A>>(
    to: A,
    event: E,
    body: Body<Contract, A, E>,
    options?: C.SendOptions,
  ): Promise<T.Sent & { copies: number }> {
    return this.#send('broadcast', to, event, body, options) as Promise<T.Sent & { copies: number }>;
  }

  /** Resolves to what one candidate's handler returns. A request that fails is not retried. */
  request<const A extends To<Contract>, E extends Event<Contract, A>>(
    to: A,
    event: E,
    body: Body<Contract, A, E>,
    options?: C.RequestOptions,
  ): Promise<C.ReplyOf<C.EventsOf<Contract, A>, E>>;
  /** For an event that needs no body. */
  request<const A extends To<Contract>, E extends Event<Contract, A>>(
    to: A,
    event: E & (undefined extends Body<Contract, A, E> ? unknown : never),
  ): Promise<C.ReplyOf<C.EventsOf<Contract, A>, E>>;
  request(to: Profile, event: string, body?: unknown, options?: C.RequestOptions): Promise<unknown> {
    return (
      options?.direct
        ? this.#requestDirectly(to, event, body, options)
        : this.#send('request', to, event, body, options)
    ) as Promise<never>;
  }

  /** Like `send`, and what its handler returns is stored as its result. */
  submit<const A extends To<Contract>, E extends Event<Contract, A>>(
    to: A,
    event: E,
    body: Body<Contract, A, E>,
    options?: C.SubmitOptions,
  ): Promise<T.Sent & { id: C.JobId<C.ReplyOf<C.EventsOf<Contract, A>, E>> }> {
    return this.#send('submit', to, event, body, options) as Promise<T.Sent>;
  }

  /** Adds a message to a room. Unless it is transient, this resolves once it is on disk, also if nobody is there. */
  publish<const R extends string, E extends Event<Contract, R>>(
    room: R,
    event: E,
    body: Body<Contract, R, E>,
    options?: PublishOptions,
  ): Promise<Published> {
    return this.#send('publish', room, event, body, options) as Promise<Published>;
  }

  /** Gives the listeners a room's messages, in its order and through reconnects. It waits for a server if there is none. */
  async join<const R extends string, Info = unknown>(
    room: R,
    options: JoinOptions<C.EventsOf<Contract, R>, Info> = {},
  ): Promise<Room> {
    this.#client.wake();
    return this.#client.joins.add(room, options as JoinOptions);
  }

  /** A room's stored messages, oldest first. By default the newest 50. */
  async history<const R extends string>(
    room: R,
    options: HistoryOptions = {},
  ): Promise<MessageOf<C.EventsOf<Contract, R>>[]> {
    checkCallOptions('history', options, ['before', 'after', 'limit']);
    return (await this.#client.session()).call('history', { room, ...options }) as Promise<never>;
  }

  /** Who is in a room now. */
  async members<Info = unknown>(room: string): Promise<Member<Info>[]> {
    return (await this.#client.session()).call('members', { room }) as Promise<Member<Info>[]>;
  }

  /** Where a job stands now. */
  async status(id: string): Promise<T.JobStatus> {
    return (await this.#client.session()).call('status', { id });
  }

  /** Waits for a job's end, through reconnects. Resolves to its reply, or rejects with why it failed. */
  async result<Reply = unknown>(id: C.JobId<Reply>, options: ResultOptions = {}): Promise<Reply> {
    checkCallOptions('result', options, ['timeoutMs', 'signal', 'onProgress']);
    return awaitResult(this.#client, id, options) as Promise<Reply>;
  }

  /** A page of this user's jobs, or for an administrator of everybody's. Newest first. */
  async jobs(query: JobQuery = {}): Promise<JobPage> {
    return (await this.#client.session()).call('jobs', query);
  }

  /** Withdraws a message that waits, or aborts the `signal` of one that runs. Resolves to whether it had not ended. */
  cancel(id: string): Promise<boolean> {
    return this.#withdraw('cancel', id);
  }

  /** How many messages of this event run and wait at its candidates, and how many can run. */
  async processing(to: Profile, event: string): Promise<T.Processing> {
    return (await this.#client.session()).call('processing', { to: checkedFields(to), event });
  }

  /** Ends this user's sessions with the key, after the sends so far. Resolves to whether there were any. */
  async endSession(sticky: string = this.id): Promise<boolean> {
    await this.#client.outbox.confirmed();
    return (await this.#callAll('endSession', { sticky })).some(({ count }) => count > 0);
  }

  /** Matching services, also later ones, are given nothing, and their mail waits. Resolves to all that is paused. */
  async pause(match: Profile): Promise<ProfileFields[]> {
    return (await this.#callAll('pause', { match: checkedFields(match) }))[0]!.paused;
  }

  /** Lifts the pauses that `match` names. Resolves to those that are left. */
  async resume(match: Profile): Promise<ProfileFields[]> {
    return (await this.#callAll('resume', { match: checkedFields(match) }))[0]!.paused;
  }

  /** An operation on the server itself, such as `'pools'`. */
  async admin<M extends keyof AdminOperations>(method: M, params: Params<M>): Promise<Result<M>> {
    return (await this.#client.session()).call(method, params);
  }

  /** Withdraws the copies of a message that still wait. Resolves to whether there were any. */
  clear(id: string): Promise<boolean>;
  /** Withdraws the waiting messages that match, or for an administrator one message of a room. Resolves to how many. */
  clear(filter: ClearFilter | Params<'clearPublication'>): Promise<number>;
  async clear(which: string | ClearFilter | Params<'clearPublication'>): Promise<boolean | number> {
    if (!isObject(which)) return this.#withdraw('clear', which as string);
    const match = which as Exclude<typeof which, string>;
    if ('room' in match) return (await (await this.#client.session()).call('clearPublication', match)).count;
    const profiles = [match.to, match.from].filter((profile) => typeof profile === 'object');
    for (const part of [match, match.headers, ...profiles, ...profiles.map((profile) => profile?.properties)])
      if (isObject(part)) refuseUndefined(part as object);
    return (await (await this.#client.session()).call('clearMatching', { match })).count;
  }

  /** What waits for this service, oldest first and without bodies. At most `limit`, by default 1,000. */
  async envelopes(match: T.MessageProfile = {}, options: { limit?: number } = {}): Promise<T.WaitingEnvelope[]> {
    checkCallOptions('envelopes', options, ['limit']);
    const { limit = 1000 } = options;
    const envelopes = (await this.#callAll('envelopes', { match: refuseUndefined(match), limit })).flat();
    return envelopes.sort((a, b) => a.acceptedAt - b.acceptedAt).slice(0, limit);
  }

  /** Takes the oldest match among the events without a handler, waiting up to `timeoutMs` (default 0) for one. */
  async get<E extends C.EventName<Own> = C.EventName<Own>>(
    match: T.MessageProfile & { event?: E } = {},
    options: { timeoutMs?: number } = {},
  ): Promise<C.PulledFrom<Own, E> | undefined> {
    checkCallOptions('get', options, ['timeoutMs']);
    return (await pull(this.#client, match, options.timeoutMs ?? 0)) as C.PulledFrom<Own, E> | undefined;
  }

  /** Declares an event, or replaces its declaration. */
  addEvent<E extends C.EventName<Own>>(
    event: E,
    options: C.EventOptions<C.BodyOf<Own, E>, C.ReplyOf<Own, E>, Contract> = {},
  ): Promise<void> {
    if (typeof event !== 'string') return Promise.reject(invalid('addEvent() takes a name, and then { handler }'));
    return this.#redeclare(({ events }) => ({ events: { ...events, [event]: options as object } }));
  }

  removeEvent(event: C.EventName<Own>): Promise<void> {
    return this.#redeclare(({ events: { [event]: _removed, ...events } = {} }) => ({ events }));
  }

  /** Replaces the traits that are given. `properties` is replaced whole. */
  update(traits: T.Traits): Promise<void> {
    if (!isObject(traits)) return Promise.reject(invalid("update() takes an object, such as { status: 'inactive' }"));
    const fixed = Object.keys(traits).find(
      (name) => !['type', 'properties', 'status', 'priority', 'maxSessions'].includes(name),
    );
    if (fixed === undefined) return this.#redeclare(() => traits);
    return Promise.reject(invalid(`update() takes type, properties, status, priority and maxSessions, not "${fixed}"`));
  }

  /** Who is there, with their events, schemas and queue depth. */
  async services(match: Profile = {}): Promise<T.ServiceInfo[]> {
    return (await this.#client.session()).call('services', { match: checkedFields(match) });
  }

  /** Gives `listener` a snapshot, then each change, and a new snapshot after a reconnect. Resolves to how to stop. */
  async watch(match: Profile, listener: (change: T.ServiceChange) => void): Promise<() => void> {
    checkListener('watch(profile, listener)', listener);
    return this.#client.watches.add(await this.#client.session(), checkedFields(match), listener);
  }

  /** Oldest first. At most `limit`, by default 1,000. */
  async deadLetters({
    limit,
    bodies,
    ...match
  }: T.DeadLetterMatch & { limit?: number; bodies?: boolean } = {}): Promise<T.DeadLetter[]> {
    return (await this.#client.session()).call('deadLetters', { match: refuseUndefined(match), limit, bodies });
  }

  /** Puts matching dead letters back in their queues, with fresh attempts. Resolves to how many. */
  async redrive(match: T.DeadLetterMatch): Promise<number> {
    return (await (await this.#client.session()).call('redrive', { match: refuseUndefined(match) })).count;
  }

  /** Deletes matching dead letters. Resolves to how many. */
  async purge(match: T.DeadLetterMatch): Promise<number> {
    return (await (await this.#client.session()).call('purge', { match: refuseUndefined(match) })).count;
  }

  /** Resolves once every stored send so far is confirmed or in the durable outbox, if there is one. */
  async saved(): Promise<void> {
    const { durable, outbox } = this.#client;
    await (durable?.saved() ?? outbox.confirmed());
  }

  /** Takes no more mail, finishes running handlers, requests and unconfirmed sends, and disconnects. */
  async close(options: CloseOptions = {}): Promise<void> {
    checkCallOptions('close', options, ['timeoutMs', 'disconnect']);
    const { disconnect = 'warm' } = options;
    if (['warm', 'failure', 'success'].includes(disconnect)) return this.#client.close(options);
    throw invalid(`"disconnect" must be 'warm', 'failure' or 'success'`);
  }

  #send(
    verb: T.Verb,
    to: Profile,
    event: string,
    body: unknown,
    options: AnySendOptions | undefined,
  ): Promise<unknown> {
    this.#client.wake();
    return this.#client.outbox.send(verb, to, event, body, options);
  }

  async #withdraw(method: 'clear' | 'cancel', id: string): Promise<boolean> {
    await this.#client.session();
    return clearedByAny(this.#client.connector.sessions.map((session) => session.call(method, { id })));
  }

  #requestDirectly(to: Profile, event: string, body: unknown, options: C.RequestOptions): Promise<unknown> {
    this.#client.wake();
    return (
      nodeOnly.requestDirectly?.(this.#client, to, event, body, options) ??
      this.#send('request', to, event, body, { ...options, direct: false })
    );
  }

  /** Only the primary server's failure counts: the others may go away at any time. */
  async #callAll<M extends Method>(method: M, params: Params<M>): Promise<Result<M>[]> {
    const primary = await this.#client.session();
    const first = await primary.call(method, params);
    const others = this.#client.connector.sessions.filter((session) => session !== primary);
    const results = await Promise.allSettled(others.map((session) => session.call(method, params)));
    return [first, ...results.flatMap((result) => (result.status === 'fulfilled' ? [result.value] : []))];
  }

  /** One change at a time, so that a refused one can be undone. Like a send, it waits for a server. */
  #redeclare(change: (current: UntypedOptions) => UntypedOptions): Promise<void> {
    const client = this.#client;
    // Not for ever, since a change that is too large for a frame is itself what breaks the link.
    const apply = async (retries: number): Promise<void> => {
      client.wake();
      await client.conditions.until(() => client.state.is !== 'connecting');
      const session = await client.session();
      const before = client.options;
      const params = changeablePartOf(client.declare({ ...before, ...change(before) }));
      await this.#callAll('declare', params).catch((error: unknown) => {
        client.declare(before);
        if (session.ended === undefined || retries === 0) throw error;
        return apply(retries - 1);
      });
    };
    const start = () => apply(3);
    return (this.#declaring = this.#declaring.then(start, start));
  }
}

const checkedFields = (profile: Profile) => refuseUndefined(fieldsOf(profile));
