import { platform } from '#platform';
import { malformed, Reader, Span } from './bytes.js';
import { MAX_BODY_DEPTH, Tag } from './tags.js';

/** `own`: the caller's to keep and change. `frozen`: read-only. `peek`: its bytes are views, to look at and drop. */
export type DecodeMode = 'own' | 'frozen' | 'peek';

/** A block of keys that has been read before. */
interface Shape {
  words: Int32Array;
  size: number;
  keys: string[];
  uses: number;
  build: ((decoder: Decoder) => object) | undefined;
}

const MAX_CACHED_BLOCK = 1024;
/** High enough that ever-changing keys cannot keep the compiler busy. */
const USES_BEFORE_COMPILING = 256;
const shapes = Array.from<Shape | undefined>({ length: 1024 });
const words = new Int32Array(MAX_CACHED_BLOCK / 4 + 1);
const chars = String.fromCharCode;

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
        if (this.depth-- === 0) throw malformed(`it is nested deeper than ${MAX_BODY_DEPTH} levels`);
        const value = tag === Tag.Object ? this.object() : this.array();
        this.depth++;
        return this.mode === 'frozen' ? Object.freeze(value) : value;
      }
      default:
        return this.rare(tag);
    }
  }

  rare(tag: number): unknown {
    if (tag === Tag.Bytes) {
      const bytes = this.span().toBytes();
      return this.mode === 'peek' ? bytes : new Uint8Array(bytes);
    }
    if (tag !== Tag.Text && tag !== Tag.RawText) throw malformed(`unknown tag ${tag}`);
    const { view } = this.chunk;
    const start = this.skip(view.getUint32(this.skip(4), true));
    if (tag === Tag.Text) return platform.readUtf8(this.bytes, start, this.at);
    const units = [];
    for (let at = start; at + 2 <= this.at; at += 2) units.push(chars(view.getUint16(at, true)));
    return units.join('');
  }

  /** Short ASCII is the common case, and building it here is several times cheaper than a call to the platform. */
  shortText(length: number): string {
    const b = this.bytes;
    let at = this.skip(length);
    const end = this.at;
    let seen = 0;
    for (let index = at; index < end; index++) seen |= b[index]!;
    if (seen > 127 || length > 32) return platform.readUtf8(b, at, end);
    let text = '';
    for (; at + 8 <= end; at += 8) {
      text += chars(b[at]!, b[at + 1]!, b[at + 2]!, b[at + 3]!, b[at + 4]!, b[at + 5]!, b[at + 6]!, b[at + 7]!);
    }
    // prettier-ignore
    switch (end - at) {
      case 1: return text + chars(b[at]!);
      case 2: return text + chars(b[at]!, b[at + 1]!);
      case 3: return text + chars(b[at]!, b[at + 1]!, b[at + 2]!);
      case 4: return text + chars(b[at]!, b[at + 1]!, b[at + 2]!, b[at + 3]!);
      case 5: return text + chars(b[at]!, b[at + 1]!, b[at + 2]!, b[at + 3]!, b[at + 4]!);
      case 6: return text + chars(b[at]!, b[at + 1]!, b[at + 2]!, b[at + 3]!, b[at + 4]!, b[at + 5]!);
      case 7: return text + chars(b[at]!, b[at + 1]!, b[at + 2]!, b[at + 3]!, b[at + 4]!, b[at + 5]!, b[at + 6]!);
      default: return text;
    }
  }

  array(): unknown[] {
    const array = [];
    for (let left = this.uint(); left > 0; left--) array.push(this.value());
    return array;
  }

  object(): object {
    const start = this.skip(this.uint());
    if (this.at - start > MAX_CACHED_BLOCK) return this.fill(this.keys(start));
    const shape = this.shape(start);
    if (shape.build !== undefined) return shape.build(this);
    if (++shape.uses === USES_BEFORE_COMPILING) shape.build = compile(shape.keys);
    return this.fill(shape.keys);
  }

  fill(keys: string[]): object {
    const object: Record<string, unknown> = {};
    for (const key of keys) {
      const value = this.value();
      if (key !== '__proto__') object[key] = value;
      else Object.defineProperty(object, key, { value, enumerable: true, writable: true, configurable: true });
    }
    return object;
  }

  /** The shape whose block runs from `start` to here. */
  shape(start: number): Shape {
    const { view } = this.chunk;
    const end = this.at;
    let count = 0;
    let hash = 0;
    let at = start;
    for (; at + 4 <= end; at += 4) hash = Math.imul(hash ^ (words[count++] = view.getInt32(at, true)), 0x9e3779b1);
    let tail = 0;
    for (; at < end; at++) tail = (tail << 8) | view.getUint8(at);
    words[count++] = tail;
    const slot = Math.imul(hash ^ tail, 0x9e3779b1) >>> 22;
    const known = shapes[slot];
    if (known !== undefined && known.size === end - start) {
      let index = 0;
      while (index < count && known.words[index] === words[index]) index++;
      if (index === count) return known;
    }
    const shape = {
      words: words.slice(0, count),
      size: end - start,
      keys: this.keys(start),
      uses: 0,
      build: undefined,
    };
    return (shapes[slot] = shape);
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
function compile(keys: string[]): Shape['build'] {
  // Keys are quoted as JSON, so they stay text. Only a computed `__proto__` is an ordinary property.
  const fields = keys.map((key) => `${key === '__proto__' ? '["__proto__"]' : JSON.stringify(key)}: d.value()`);
  return platform.compile?.('d', `return { ${fields.join(', ')} };`) as Shape['build'];
}
