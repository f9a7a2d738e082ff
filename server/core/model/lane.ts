import type { Deadline } from '../../../sdk/base/deadlines.js';
import { Fifo } from '../../../sdk/base/fifo.js';
import { findBySeq } from '../../../sdk/base/search.js';
import { detach, Span } from '../../../sdk/protocol/bytes.js';
import { failure } from '../../../sdk/protocol/errors.js';
import { randomSecret } from '../../../sdk/protocol/ids.js';
import type { Outcome } from '../../../sdk/protocol/operations.js';
import { groupOf } from './forward.js';
import type { Attachment } from './link.js';
import type { Message } from './message.js';
import type { SequenceRanges } from './sequence-ranges.js';

/** Word of a send that its sender may not have yet. */
export interface Report {
  seq: number;
  outcome: Outcome | Span;
  /** Whether it must outlive a restart. */
  stored: boolean;
  position: number;
  withheld?: boolean;
}

/**
 * One sender's numbered messages. They are decided, released and confirmed strictly in order, so a single number
 * tells a resend from a new message.
 */
export class Lane {
  memory = randomSecret().slice(0, 16);
  attachment: Attachment | undefined = undefined;
  /** The highest numbers that have arrived, been accepted or refused, and been confirmed. */
  received = 0;
  decided = 0;
  confirmed = 0;
  /** Only in a cluster. */
  taken: SequenceRanges | undefined = undefined;
  /** Arrivals behind one that a reflex or a grace is holding up. */
  readonly undecided = new Fifo<Message>();
  /** Who the sender is, and how far the message being decided has got, as the policy has it. */
  peer: unknown = undefined;
  screening: unknown = undefined;
  /** The message whose turn it is. */
  deciding: Message | undefined = undefined;
  resuming = false;
  /** Accepted messages that wait for a commit, their own or that of one before them. */
  readonly unreleased = new Fifo<Message>();
  /** Of the messages in both. */
  pendingBytes = 0;
  /** Sends that wait for another sender's message to end, which a restart would make them miss. */
  borrowed: Set<number> | undefined = undefined;
  /** Until then a message with no addressee waits for one. */
  graceUntil = 0;
  /** Its last message was costly, and its next is not looked at before this. 0 if not. */
  restUntil = 0;
  /** How long it is remembered after its sender has gone. */
  retentionMs = 0;
  retention: Deadline<Lane> | undefined = undefined;
  onDisk = false;
  forgotten = false;
  readonly #reports = new Fifo<Report>();
  #replyBytes = 0;
  #messages = new Fifo<Message>();
  /** Those that have come back from disk out of order. */
  #unordered: Map<number, Message> | undefined;
  #kept = 0;

  constructor(
    readonly origin: string,
    readonly namespace: string,
    readonly user: string | undefined,
    readonly maxReplyBytes: number,
  ) {}

  /** In memory. */
  get hasMail(): boolean {
    return this.#kept > 0;
  }

  /** For a number that stored mail has. */
  resumeAfter(seq: number): void {
    if (seq > this.received) this.received = this.decided = this.confirmed = seq;
  }

  /** The transient sends whose end their sender is yet to be told. */
  awaited(): number[] {
    const isAwaited = ({ route, open, details }: Message) =>
      open > 0 && !route.stored && route.until !== 'accepted' && !details?.answered;
    return this.messages.filter(isAwaited).map(({ seq }) => seq);
  }

  /** Those in memory that have a copy, open or dead. */
  get messages(): Message[] {
    const unordered = [...(this.#unordered?.values() ?? [])].flatMap(groupOf);
    return [...new Set([...this.#messages.toArray(), ...unordered])].filter(({ kept }) => kept > 0);
  }

  /** Cheaper than `messages`, but it may give one twice, or one that has ended. */
  eachNewestFirst(visit: (message: Message) => void): void {
    for (let at = this.#messages.length - 1; at >= 0; at--) visit(this.#messages.at(at)!);
    if (this.#unordered !== undefined) [...this.#unordered.values()].reverse().flatMap(groupOf).forEach(visit);
  }

  get reports(): Report[] {
    return this.#reports.toArray();
  }

  /** Says again all that the sender may have missed. */
  attach(attachment: Attachment): void {
    this.attachment = attachment;
    for (const report of this.reports) this.#send(report);
    if (this.confirmed > 0) attachment.link.confirm(this.confirmed, true);
  }

  report(seq: number, outcome: Outcome | Span, stored: boolean): void {
    if (this.forgotten) return;
    if (outcome instanceof Span) {
      if (this.#replyBytes > this.maxReplyBytes) return this.report(seq, { error: REPLY_DROPPED }, stored);
      this.#replyBytes += outcome.length;
      if (this.attachment === undefined) outcome = detach(outcome);
    }
    const report = { seq, outcome, stored, position: Infinity };
    this.#reports.push(report);
    this.#send(report);
  }

  /** Keeps a stored report from its sender until the returned function is called. */
  withhold(seq: number, outcome: Outcome): () => void {
    const report = { seq, outcome, stored: true, position: Infinity, withheld: true };
    if (!this.forgotten) this.#reports.push(report);
    return () => this.#send(Object.assign(report, { withheld: false }));
  }

  /** Drops the reports that have arrived, and returns how many are left. */
  trim(): number {
    const seen = this.attachment!.link.seen;
    for (let first; (first = this.#reports.at(0)) !== undefined && first.position <= seen; this.#reports.shift()) {
      if (first.outcome instanceof Span) this.#replyBytes -= first.outcome.length;
    }
    return this.#reports.length;
  }

  /** Confirms as far as no commit is outstanding. */
  confirm(urgent: boolean): void {
    const upTo = this.unreleased.length === 0 ? this.decided : this.unreleased.at(0)!.seq - 1;
    if (upTo <= this.confirmed) return;
    this.confirmed = upTo;
    this.attachment?.link.confirm(upTo, urgent);
  }

  /** Lists a message until `unlist`, for finding by id. */
  list(message: Message): void {
    const last = this.#messages.length === 0 ? undefined : this.#messages.at(this.#messages.length - 1);
    if (last === undefined || last.seq < message.seq || groupOf(last).includes(message)) this.#messages.push(message);
    else (this.#unordered ??= new Map()).set(message.seq, message);
    this.#kept++;
  }

  /** Says that one of the listed messages is no longer kept. */
  unlist({ seq }: Message): void {
    const messages = this.#messages;
    if (--this.#kept === 0) this.#unordered = undefined;
    if (this.#unordered !== undefined && keptOf(this.#unordered.get(seq)) === undefined) this.#unordered.delete(seq);
    while (messages.length > 0 && messages.at(0)!.kept === 0) messages.shift();
    if (messages.length > 1024 + this.#kept * 2)
      for (const one of messages.drain()) if (one.kept > 0) messages.push(one);
  }

  find(seq: number): Message | undefined {
    return keptOf(findBySeq(this.#messages, seq)) ?? keptOf(this.#unordered?.get(seq));
  }

  #send(report: Report): void {
    const link = this.attachment?.link;
    if (link === undefined || report.withheld) return;
    report.position = link.position;
    link.report(report.seq, report.outcome);
  }
}

function keptOf(message: Message | undefined): Message | undefined {
  return message && groupOf(message).find(({ kept }) => kept > 0);
}

const REPLY_DROPPED = failure(
  'CAPACITY_EXCEEDED',
  'the reply was dropped: those before it fill limits.socketBytes unread',
  { outcome: 'unknown' },
);
