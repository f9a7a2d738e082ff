import { now } from '../../sdk/base/time.js';
import { type Happening, TRACE_IDLE_MS, type TracePage, type TraceParams } from '../../sdk/protocol/admin.js';
import { detach, type Span } from '../../sdk/protocol/bytes.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { pack, unpack } from '../../sdk/protocol/frames.js';
import { matchesText } from '../../sdk/protocol/profile.js';
import type { Copy } from '../core/model/copy.js';
import { Filter } from '../core/model/filter.js';
import { groupOf } from '../core/model/forward.js';
import { type Message, sendIdOf } from '../core/model/message.js';
import type { Tap } from '../reflex/chain/chain.js';
import { attempt, type Recorder, TraceTap } from './trace-tap.js';

const MAX_TRACES = 64;
const MAX_TRACES_IN_NAMESPACE = 16;
const MAX_STEPS = 2000;
const MAX_BYTES = 1024 * 1024;

export interface TraceQuestion extends Omit<TraceParams, 'timeoutMs'> {
  namespace: string;
  cursor: string;
}

export type TraceAnswer = Omit<TracePage, 'cursor'>;

const keyOf = ({ namespace, cursor }: TraceQuestion) => JSON.stringify([namespace, cursor]);

/** The steps that one caller is yet to collect. At its bounds it keeps the oldest, and counts the rest. */
class Trace {
  #steps: Span[] = [];
  #bytes = 0;
  #missed = 0;
  /** A message that has matched stays in the trace when a reflex readdresses it. */
  readonly #followed = new WeakSet<Message>();
  readonly #filter: Filter;

  constructor(
    readonly question: TraceQuestion,
    readonly idle: NodeJS.Timeout,
  ) {
    this.#filter = new Filter({ ...question.match, id: undefined });
  }

  wants(message: Message): boolean {
    const { namespace, match } = this.question;
    if (message.route.lane.namespace !== namespace) return false;
    if (groupOf(message).some((one) => this.#followed.has(one))) return true;
    if (match?.id !== undefined && ![message.id, sendIdOf(message)].some((id) => matchesText(match.id!, id)))
      return false;
    if (!attempt(() => this.#filter.matches({ message } as Copy))) return false;
    this.#followed.add(message);
    return true;
  }

  add(message: Message, server: string, describe: (bodies: boolean) => Happening): void {
    const { event, from, params } = message.route;
    const heading = { id: sendIdOf(message), event, to: params.to, from, at: now(), server };
    const hasRoom = this.#steps.length < MAX_STEPS && this.#bytes < MAX_BYTES;
    const step = hasRoom ? attempt(() => pack({ ...heading, ...describe(this.question.bodies === true) })) : undefined;
    if (step === undefined) {
      this.#missed++;
    } else {
      this.#bytes += step.length;
      this.#steps.push(detach(step));
    }
  }

  collect(): TraceAnswer {
    const answer = { steps: this.#steps.map((step) => unpack(step)), missed: this.#missed } as TraceAnswer;
    [this.#steps, this.#bytes, this.#missed] = [[], 0, 0];
    return answer;
  }
}

/** One server's part of every trace. */
export class Tracer implements Recorder {
  readonly #traces = new Map<string, Trace>();

  constructor(
    readonly server: string,
    readonly chain: { tap: Tap | undefined },
  ) {}

  /** Starts the trace if it is not running, and hands over its steps. */
  collect(question: TraceQuestion): TraceAnswer {
    const key = keyOf(question);
    const trace = this.#traces.get(key) ?? (question.stop ? undefined : this.#start(key, question));
    trace?.idle.refresh();
    if (question.stop) this.#end(key);
    return trace?.collect() ?? { steps: [], missed: 0 };
  }

  has(question: TraceQuestion): boolean {
    return this.#traces.has(keyOf(question));
  }

  wants(message: Message): boolean {
    // Each is asked, since each must see the message before a reflex changes it.
    return [...this.#traces.values()].filter((trace) => trace.wants(message)).length > 0;
  }

  record(message: Message, describe: (bodies: boolean) => Happening): void {
    for (const trace of this.#traces.values()) if (trace.wants(message)) trace.add(message, this.server, describe);
  }

  stop(): void {
    for (const key of this.#traces.keys()) this.#end(key);
  }

  #start(key: string, question: TraceQuestion): Trace {
    const inNamespace = [...this.#traces.values()].filter((one) => one.question.namespace === question.namespace);
    if (this.#traces.size >= MAX_TRACES || inNamespace.length >= MAX_TRACES_IN_NAMESPACE)
      throw new ReflexError('CAPACITY_EXCEEDED', 'too many traces are running. Stop one, or close its connection.');
    const trace = new Trace(question, setTimeout(() => this.#end(key), TRACE_IDLE_MS).unref());
    this.#traces.set(key, trace);
    this.chain.tap ??= new TraceTap(this);
    return trace;
  }

  #end(key: string): void {
    clearTimeout(this.#traces.get(key)?.idle);
    this.#traces.delete(key);
    if (this.#traces.size === 0) this.chain.tap = undefined;
  }
}
