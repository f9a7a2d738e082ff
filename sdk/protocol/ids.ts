const lastDigits = Array.from({ length: 1000 }, (_, number) => `${number}`.padStart(3, '0'));

/** Spells the ids of one sender: its origin, a dot, and the message's number. */
export class Ids {
  #thousands = -1;
  #prefix = '';

  constructor(readonly origin: string) {}

  /** Joins two ready strings, because printing a number costs as much as decoding a small body. */
  of(seq: number): string {
    if (seq < 1000) return formatId(this.origin, seq);
    const rest = seq % 1000;
    if (seq - rest !== this.#thousands) {
      this.#thousands = seq - rest;
      this.#prefix = formatId(this.origin, this.#thousands / 1000);
    }
    return this.#prefix + lastDigits[rest]!;
  }
}

export function formatId(origin: string, seq: number): string {
  return `${origin}.${seq}`;
}

export function parseId(id: string): { origin: string; seq: number } {
  const dot = id.lastIndexOf('.');
  return { origin: id.slice(0, dot), seq: Number(id.slice(dot + 1)) };
}

/** 128 random bits. `randomUUID` is missing from pages that are served over plain HTTP. */
export function randomSecret(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, '0')).join('');
}
