/** Spells the ids of one sender: its origin, a dot, and the message's number. */
export class Ids {
  constructor(readonly origin: string) {}

  of(seq: number): string {
    return formatId(this.origin, seq);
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
