/** Bytes travel as `{ "$bytes": "base64" }`. A user's object of that very form gets one more `$` on the wire. */
const RESERVED_KEY = /^\$+bytes$/;
const BASE64 = /^[A-Za-z0-9+/]*={0,2}$/;

export function toJson(value: unknown): string {
  return JSON.stringify(value, (_key, part: unknown) => {
    if (part instanceof Uint8Array)
      return { $bytes: Buffer.from(part.buffer, part.byteOffset, part.length).toString('base64') };
    const key = reservedKeyOf(part);
    return key === undefined ? part : { [`$${key}`]: (part as Record<string, unknown>)[key] };
  });
}

export function fromJson(text: string): unknown {
  if (!text.includes('bytes"') && !text.includes('\\u00')) return JSON.parse(text);
  return JSON.parse(text, (_key, part: unknown) => {
    const key = reservedKeyOf(part);
    if (key === undefined) return part;
    const value = (part as Record<string, unknown>)[key];
    if (key !== '$bytes') return { [key.slice(1)]: value };
    if (typeof value === 'string' && value.length % 4 === 0 && BASE64.test(value))
      return new Uint8Array(Buffer.from(value, 'base64'));
    throw new SyntaxError('"$bytes" must hold base64. For a key of that name, write "$$bytes".');
  });
}

function reservedKeyOf(value: unknown): string | undefined {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return undefined;
  const keys = Object.keys(value);
  return keys.length === 1 && RESERVED_KEY.test(keys[0]!) ? keys[0] : undefined;
}
