import { setTimeout as sleep } from 'node:timers/promises';
import { now } from '../../sdk/base/time.js';
import type { ChainStatus, CopyLocation, ServerStatus, TracePage, TraceParams } from '../../sdk/protocol/admin.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { randomSecret } from '../../sdk/protocol/ids.js';
import type { Params, Result } from '../../sdk/protocol/operations.js';
import { version } from '../base/version.js';
import type { Partition } from '../core/partition.js';
import type { AskEach, ServerNode } from '../node.js';
import type { Host } from '../reflex/host.js';
import { locate, MAX_LOCATED } from './locate.js';
import { mergeQueues, queuesOf } from './queues.js';
import { mergeServiceLists, searchServices } from './service-list.js';
import { snapshotOf, sumOf } from './snapshot.js';
import { type TraceQuestion, Tracer } from './tracer.js';

const TRACE_POLL_MS = 100;

const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);

type Within<P> = P & { namespace: string };

/** What each server says of the partitions that it owns. */
function answersOf(node: ServerNode, host: Host, tracer: Tracer) {
  return {
    figures: () => ({
      ...snapshotOf(host, node.partitions()),
      namespacedDeadLetters: sum(
        node.partitions().map((core) => core.deadLetters.size - core.deadLetterAdmin.size('')),
      ),
    }),
    queues: (params: Within<Params<'queues'>>) =>
      node.partitions().map((core) => queuesOf(core, params.namespace, params)),
    roster: (params: Within<Params<'roster'>>) =>
      node.partitions().map((core) => searchServices(core, params.namespace, params)),
    async locate({ namespace, id }: Within<Params<'locate'>>) {
      const inOne = (core: Partition) =>
        core.pageIn.withMessage(id, () => locate(core, namespace, id, host.config.name));
      return (await Promise.all(node.partitions().map(inOne))).flat();
    },
    trace: (question: TraceQuestion) => tracer.collect(question),
  };
}

/** Answers an operator's questions, by putting each to every server and joining what they say. */
export class Monitor {
  readonly startedAt = now();
  readonly #tracer: Tracer;
  readonly #ask: AskEach<ReturnType<typeof answersOf>>;
  readonly #cursors = new WeakMap<AbortSignal, Set<string>>();

  constructor(
    readonly node: ServerNode,
    readonly host: Host,
    readonly store: ServerStatus['store'],
  ) {
    this.#tracer = new Tracer(host.config.name, host);
    this.#ask = node.answerWith(answersOf(node, host, this.#tracer));
  }

  async server(): Promise<ServerStatus> {
    const { name, role } = this.host.config;
    const all = await this.#ask('figures');
    const uptimeMs = Math.floor(now() - this.startedAt);
    const { problem } = this.node;
    const figures = { ...sumOf(all), namespacedDeadLetters: sum(all.map((one) => one.namespacedDeadLetters)) };
    return { name, role, version, store: this.store, uptimeMs, problem, servers: all.length, ...figures };
  }

  reflexes(): ChainStatus {
    return { reflexes: this.host.status(), loadError: this.host.loadError };
  }

  roomSettings(): Result<'roomSettings'> {
    return this.host.generation.rooms.map(({ match, keep, events }) => ({
      match,
      keep,
      events: events && Object.fromEntries([...events].map(([event, { declaration }]) => [event, declaration])),
    }));
  }

  async queues(namespace: string, params: Params<'queues'>): Promise<Result<'queues'>> {
    return mergeQueues((await this.#ask('queues', { ...params, namespace })).flat(), params);
  }

  async roster(namespace: string, params: Params<'roster'>): Promise<Result<'roster'>> {
    return mergeServiceLists((await this.#ask('roster', { ...params, namespace })).flat(), params);
  }

  async locate(namespace: string, id: string): Promise<CopyLocation[]> {
    return (await this.#ask('locate', { namespace, id })).flat().slice(0, MAX_LOCATED);
  }

  /** `signal` is the connection's. */
  async trace(namespace: string, { timeoutMs = 0, ...params }: TraceParams, signal: AbortSignal): Promise<TracePage> {
    const { cursor = randomSecret(), stop } = params;
    const question = { ...params, namespace, cursor };
    const deadline = params.cursor === undefined || stop ? 0 : now() + timeoutMs;
    // Here first, since a cluster does not pass on why a server has not answered.
    const answers = [this.#tracer.collect(question)];
    const running = this.#runningOn(signal, namespace);
    if (stop) running.delete(cursor);
    else running.add(cursor);
    for (;;) {
      answers.push(...(await this.#ask('trace', question)));
      const steps = answers.flatMap((answer) => answer.steps).sort((a, b) => a.at - b.at);
      if (steps.length > 0 || now() >= deadline)
        return { cursor, steps, missed: sum(answers.map(({ missed }) => missed)) };
      await sleep(Math.min(TRACE_POLL_MS, deadline - now()), undefined, { signal }).catch(() => {
        throw new ReflexError('DISCONNECTED', 'the connection has ended');
      });
      if (!running.has(cursor)) return { cursor, steps: [], missed: 0 };
      answers.length = 0;
    }
  }

  stop(): void {
    this.#tracer.stop();
  }

  /** The cursors of one connection's traces, which end with it. */
  #runningOn(signal: AbortSignal, namespace: string): Set<string> {
    const known = this.#cursors.get(signal);
    if (known !== undefined) {
      for (const cursor of known) if (!this.#tracer.has({ namespace, cursor })) known.delete(cursor);
      return known;
    }
    const cursors = new Set<string>();
    this.#cursors.set(signal, cursors);
    signal.addEventListener('abort', () => {
      for (const cursor of cursors) void this.#ask('trace', { namespace, cursor, stop: true });
    });
    return cursors;
  }
}
