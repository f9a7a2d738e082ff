import { platform } from '#platform';
import { ascii, MAX_ASCII } from './ascii.js';
import { malformed, Reader, Span } from './bytes.js';
import { MAX_BODY_DEPTH, MAX_SHORT_TEXT, Tag, TOO_DEEP } from './tags.js';

/**
 * `own`: the caller's to keep and change. `frozen`: read-only. `peek`: its bytes are views, to look at and drop.
 * `outline`: the same, and short texts are left empty, for a check that does not read them.
 */
export type DecodeMode = 'own' | 'frozen' | 'peek' | 'outline';

/** A block of keys that has been read before. */
interface Shape {
  words: number[];
  size: number;
  keys: string[];
  uses: number;
  build: ((decoder: Pick<Decoder, 'value'>) => object) | undefined;
}

const MAX_CACHED_BLOCK = 1024;
/** High enough that ever-changing keys cannot keep the compiler busy. */
const USES_BEFORE_COMPILING = 256;
/** An index so high that V8 keeps the object's other indexes in a table. Otherwise a key of "1000" takes 12 kB. */
const FAR_INDEX = 2 ** 30;
const strictUtf8 = new TextDecoder('utf-8', { fatal: true });
const shapes = Array.from<Shape | undefined>({ length: 1024 });

/** The value that `encode` was given. Throws PROTOCOL_ERROR on bytes that it cannot have written. */
export function decode(span: Span, mode: DecodeMode = 'own', depth = MAX_BODY_DEPTH): unknown {
  if (span.length === 1 && span.chunk.bytes[span.start] === Tag.Absent) return undefined;
  const decoder = new Decoder(span, mode, depth);
  const value = decoder.value();
  if (decoder.at !== span.end) throw malformed('bytes follow the value');
  return value;
}

class Decoder extends Reader {
  constructor(
    span: Span,
    readonly mode: DecodeMode,
    public depth: number,
  ) {
    super(span);
  }

  value(): unknown {
    const tag = this.byte();
    if (tag < Tag.ShortText) return tag;
    if (tag < Tag.Null) return this.shortText(tag - Tag.ShortText);
    switch (tag) {
      case Tag.Null:
        return null;
      case Tag.False:
        return false;
      case Tag.True:
        return true;
      case Tag.Int32:
        return this.chunk.view.getInt32(this.skip(4), true);
      case Tag.Float64: {
        const value = this.chunk.view.getFloat64(this.skip(8), true);
        if (!Number.isFinite(value)) throw malformed('a number is not finite');
        return value;
      }
      case Tag.Array:
      case Tag.Object: {
        if (this.depth-- === 0) throw malformed(`it is ${TOO_DEEP}`);
        const value = tag === Tag.Object ? this.object() : this.array();
        this.depth++;
        return this.mode === 'frozen' ? Object.freeze(value) : value;
      }
      case Tag.Utf8:
        return this.utf8(this.skipText());
      case Tag.Utf16:
        return this.utf16(this.skipText());
      case Tag.Bytes:
        return this.blob();
      default:
        throw malformed(`unknown tag ${tag}`);
    }
  }

  blob(): Uint8Array {
    const bytes = this.span().toBytes();
    return this.mode === 'own' || this.mode === 'frozen' ? new Uint8Array(bytes) : bytes;
  }

  skipText(): number {
    return this.skip(this.chunk.view.getUint32(this.skip(4), true));
  }

  utf16(start: number): string {
    const size = this.at - start;
    if (size % 2 !== 0) throw malformed('it ends early');
    return this.mode === 'outline' && size <= 2 * MAX_SHORT_TEXT ? '' : platform.readUtf16(this.bytes, start, this.at);
  }

  utf8(start: number): string {
    const text = platform.readUtf8(this.bytes, start, this.at);
    try {
      // The fast reader puts this character in place of what it cannot read.
      if (text.includes('\ufffd')) strictUtf8.decode(this.bytes.subarray(start, this.at));
    } catch {
      throw malformed('text is not UTF-8');
    }
    return text;
  }

  shortText(length: number): string {
    const start = this.skip(length);
    if (this.mode === 'outline') return '';
    return length > MAX_ASCII ? platform.readUtf8(this.bytes, start, this.at) : ascii(this.bytes, start, length);
  }

  array(): unknown[] {
    const array = [];
    for (let left = this.uint(); left > 0; left--) array.push(this.value());
    return array;
  }

  object(): object {
    const start = this.skip(this.uint());
    if (this.at - start < 4 || this.at - start > MAX_CACHED_BLOCK) return this.fill(this.keys(start));
    const shape = this.shape(start);
    if (shape.build !== undefined) return shape.build(this);
    if (++shape.uses === USES_BEFORE_COMPILING) compile(shape);
    return this.fill(shape.keys);
  }

  fill(keys: string[]): object {
    const object: Record<string, unknown> = {};
    let sparse = false;
    for (const key of keys) {
      // Only a key that starts with a digit can be an index.
      if (!sparse && key.charCodeAt(0) <= 0x39) {
        object[FAR_INDEX] = sparse = true;
        delete object[FAR_INDEX];
      }
      const value = this.value();
      if (key !== '__proto__') object[key] = value;
      else Object.defineProperty(object, key, { value, enumerable: true, writable: true, configurable: true });
    }
    return object;
  }

  /** The shape whose block runs from `start` to here. */
  shape(start: number): Shape {
    const { view } = this.chunk;
    const size = this.at - start;
    const last = this.at - 4;
    // The last word overlaps the one before it, so that no odd bytes are left over.
    const hash =
      Math.imul(view.getInt32(start, true) + size, 31) ^
      view.getInt32(last, true) ^
      (view.getInt32(start + ((size - 4) >> 1), true) >> 3);
    const slot = Math.imul(hash, 0x9e3779b1) >>> 22;
    const known = shapes[slot];
    if (known !== undefined && known.size === size) {
      const { words } = known;
      let index = 0;
      let at = start;
      for (; at < last && words[index] === view.getInt32(at, true); at += 4) index++;
      if (at >= last && words[index] === view.getInt32(last, true)) return known;
    }
    const words = [];
    for (let at = start; at < last; at += 4) words.push(view.getInt32(at, true));
    words.push(view.getInt32(last, true));
    return (shapes[slot] = { words, size, keys: this.keys(start), uses: 0, build: undefined });
  }

  keys(start: number): string[] {
    const block = new Decoder(new Span(this.chunk, start, this.at), 'peek', 0);
    const keys = [];
    while (block.at < block.end) {
      const key = block.value();
      if (typeof key !== 'string') throw malformed('a key is not text');
      keys.push(key);
    }
    return keys;
  }
}

/** An object literal is built in one step, where `fill` grows the object key by key. */
function compile(shape: Shape): void {
  // Keys are quoted as JSON, so they stay text. Only a computed `__proto__` is an ordinary property.
  const fields = shape.keys.map((key) => `${key === '__proto__' ? '["__proto__"]' : JSON.stringify(key)}: d.value()`);
  shape.build = platform.compile?.('d', `return { ${fields.join(', ')} };`) as Shape['build'];
}
