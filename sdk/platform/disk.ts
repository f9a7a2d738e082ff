/** The client's durable key-value area. Every failure is a `ReflexError` with the code `OUTBOX_FAILED`. */
export interface Disk {
  /** Everything stored, in key order. */
  entries(): Promise<[key: string, value: Uint8Array][]>;

  /** Atomic, and synced when it resolves; `undefined` deletes. Values must not change until then. */
  write(changes: ReadonlyMap<string, Uint8Array | undefined>): Promise<void>;

  /** Comes before each write, where the area can be closed from outside. Resolves to whether it was also emptied. */
  reopen?(): Promise<boolean>;

  /** Finishes the writes under way, and lets another process or tab in. */
  close(): Promise<void>;

  /** Deletes everything stored, and closes. Refused once closed, when the area may have another owner. */
  destroy(): Promise<void>;
}
