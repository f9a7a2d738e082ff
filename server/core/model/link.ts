import type { Span } from '../../../sdk/protocol/bytes.js';
import type { Failure } from '../../../sdk/protocol/errors.js';
import type { Heading, Notices, Outcome } from '../../../sdk/protocol/operations.js';

/** What an encoding needs to know of a copy that it hands over. */
export interface Delivery {
  readonly tag: number;
  readonly attempts: number;
  readonly message: {
    readonly seq: number;
    readonly route: { readonly serial: number; readonly heading: Heading; readonly request: boolean };
    readonly details: { readonly expiresAt: number } | undefined;
  };
}

/** How the core reaches a connected peer, whatever its encoding. No method calls back into the core. */
export interface Link {
  /** `body` and `headers` are what this receiver gets, which a reflex may have changed. */
  deliver(copy: Delivery, body: Span, headers: Span | undefined): void;
  /** All sends up to `seq` are decided, and those that were not refused are accepted. May be late if not `urgent`. */
  confirm(seq: number, urgent: boolean): void;
  /** A span is a request's reply. */
  report(seq: number, outcome: Outcome | Span): void;
  /** Calls `onSeen` later, once the peer is known to have the notice. */
  notify<Name extends keyof Notices>(name: Name, params: Notices[Name], onSeen?: () => void): void;
  /** What is written now has been seen by the peer once `seen` reaches this number. */
  readonly position: number;
  readonly seen: number;
  /** Whether the peer is so far behind in reading that what it can do without is best left out. */
  readonly congested: boolean;
}

/** A peer's connection, as the core knows it. */
export interface Attachment {
  readonly link: Link;
  /** An IP address, or `'in-process'`. */
  readonly address: string;
  /** The process at the other end, and when it started by this server's clock. */
  readonly process: { id: string; startedAt: number };
  /** Whether its process can say hello to a next owner, and go on with what it runs. */
  readonly mayReturn?: boolean | undefined;
  /** Set as it ends, if its process is to have longer than usual to return for what it runs. */
  readonly graceMs?: number | undefined;
  close(reason: Failure): void;
}
