/** What mail can run short of: all memory, the part of it that `limits.memoryBytes` bounds, and the store. */
export type Resource = 'residentBytes' | 'memoryBytes' | 'storeBytes';

/** What the mail of one addressee, one namespace or a whole partition takes up. */
export class Holding {
  /** Estimated. */
  objectBytes = 0;
  memoryBytes = 0;
  storeBytes = 0;
  /** A namespace's addressees, or a partition's namespaces. */
  #parts: Map<string, Holding> | undefined = undefined;
  /** It was empty, and its whole has forgotten it. */
  retired = false;

  constructor(readonly whole?: Holding) {}

  get residentBytes(): number {
    return this.objectBytes + this.memoryBytes;
  }

  find(name: string): Holding | undefined {
    return this.#parts?.get(name);
  }

  part(name: string): Holding {
    const parts = (this.#parts ??= new Map<string, Holding>());
    if (!parts.has(name)) parts.set(name, new Holding(this));
    return parts.get(name)!;
  }

  add(objectBytes: number, memoryBytes: number, storeBytes: number): void {
    this.objectBytes += objectBytes;
    this.memoryBytes += memoryBytes;
    this.storeBytes += storeBytes;
    this.whole?.add(objectBytes, memoryBytes, storeBytes);
  }

  /** Forgets the parts that hold nothing. */
  sweep(): void {
    for (const [name, part] of this.#parts ?? []) {
      part.sweep();
      part.retired = part.residentBytes + part.storeBytes === 0;
      if (part.retired) this.#parts!.delete(name);
    }
  }
}
