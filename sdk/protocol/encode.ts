import { type Span, Writer } from './bytes.js';
import { messageOf, ReflexError } from './errors.js';
import { MAX_BODY_DEPTH, MAX_SHORT_TEXT, Tag, TOO_DEEP } from './tags.js';

/** A list of keys. Objects of one kind follow the same `next` links, so their keys are encoded once. */
class Shape {
  next: Shape | undefined = undefined;
  branches: Map<string, Shape> | undefined = undefined;
  /** What begins such an object: its tag and its keys. */
  head: Uint8Array | undefined = undefined;

  constructor(
    readonly parent: Shape | undefined,
    readonly key: string,
    /** If not, it serves one object, and nothing links to it. */
    readonly kept = true,
  ) {}

  /** Keeps no more where so many keys have followed that they are data, and unlikely to come again. */
  child(key: string): Shape {
    if (!this.kept) return new Shape(this, key, false);
    let next = this.branches?.get(key);
    if (next === undefined) {
      // A refusal weighs too, so that a full shape is in time forgotten and shuts no key out for good.
      shapesWeight += 16;
      if (this.branches?.size === MAX_BRANCHES) return new Shape(this, key, false);
      shapesWeight += 48 + key.length;
      next = new Shape(this, key);
      if (this.next !== undefined) (this.branches ??= new Map()).set(this.next.key, this.next).set(key, next);
    }
    return (this.next = next);
  }

  keys(): string[] {
    const keys = this.parent === undefined ? [] : [this.key];
    for (let shape = this.parent; shape?.parent !== undefined; shape = shape.parent) keys.push(shape.key);
    return keys.reverse();
  }

  encode(): Uint8Array {
    for (const key of this.keys()) writeText(scratch, key);
    const keys = scratch.take();
    scratch.byte(Tag.Object);
    scratch.span(keys);
    const head = scratch.take().toBytes();
    if (!this.kept) return head;
    shapesWeight += 128 + head.length;
    // Copied, so that it does not keep the scratch alive.
    return (this.head = new Uint8Array(head));
  }
}

/** Collects its path while it unwinds, so that encoding need not track one. */
class Unsendable {
  readonly path: (string | number)[] = [];
  readonly parents: object[] = [];

  constructor(readonly what: string) {}
}

const MAX_SHAPES_WEIGHT = 1024 * 1024;
const MAX_BRANCHES = 256;
/** Values that fit share a chunk of this size. */
const CHUNK_SIZE = 32 * 1024;
const utf8 = new TextEncoder();
const scratch = new Writer(4096);
let shapes = new Shape(undefined, '');
let shapesWeight = 0;
let idleWriter: Writer | undefined;

/**
 * Encodes what `JSON.stringify` would send, and `Uint8Array`. Throws INVALID_BODY, with the path under `label`,
 * for what JSON would lose.
 */
export function encode(value: unknown, label = 'body', depth = MAX_BODY_DEPTH): Span {
  if (shapesWeight > MAX_SHAPES_WEIGHT) [shapes, shapesWeight] = [new Shape(undefined, ''), 0];
  // Taken for the duration, since a getter or `toJSON` may itself send a message.
  const writer = idleWriter ?? new Writer(CHUNK_SIZE);
  idleWriter = undefined;
  const { chunk, start } = writer;
  try {
    const plain = simplify(value, '');
    if (plain === undefined) writer.byte(Tag.Absent);
    else write(writer, plain, depth);
    return writer.take();
  } catch (thrown) {
    writer.discard();
    const problem = thrown instanceof Unsendable ? explain(thrown) : ` could not be read: ${messageOf(thrown)}`;
    throw new ReflexError('INVALID_BODY', label + problem);
  } finally {
    // A large value has its chunk to itself, so that no small one keeps it alive.
    if (writer.bytes.length > CHUNK_SIZE) writer.moveTo(chunk, start);
    idleWriter = writer;
  }
}

function explain({ what, path, parents }: Unsendable): string {
  path.reverse();
  parents.reverse();
  const repeat = parents.findIndex((parent, index) => parents.indexOf(parent) < index);
  const shown = path.slice(0, repeat >= 0 ? repeat : what === TOO_DEEP ? 4 : undefined);
  const where = shown.map((key) => (/^[a-z_$][\w$]*$/i.test(`${key}`) ? `.${key}` : `[${JSON.stringify(key)}]`));
  return `${where.join('')} is ${repeat >= 0 ? 'a cycle' : what}, which a message cannot carry. Send JSON values and Uint8Array.`;
}

/** Applies `toJSON`, except to a Node `Buffer`, which travels as bytes. */
function simplify(value: unknown, key: string | number): unknown {
  if (typeof value === 'object' ? value === null : typeof value !== 'bigint' && typeof value !== 'function')
    return value;
  const { toJSON } = value as { toJSON?: unknown };
  if (typeof toJSON !== 'function' || (ArrayBuffer.isView(value) && kindOf(value) === 'Uint8Array')) return value;
  // An invalid date would turn into null; kept as it is, it is refused by name.
  return value instanceof Date && Number.isNaN(value.getTime()) ? value : toJSON.call(value, `${key}`);
}

function write(writer: Writer, value: unknown, depth: number): void {
  if (typeof value === 'string') writeText(writer, value);
  else if (typeof value === 'number') writeNumber(writer, value);
  else if (typeof value === 'boolean') writer.byte(value ? Tag.True : Tag.False);
  else if (value === null || value === undefined) writer.byte(Tag.Null);
  else if (typeof value !== 'object') throw new Unsendable(`a ${typeof value}`);
  else if (depth === 0) throw new Unsendable(TOO_DEEP);
  else if (Array.isArray(value)) writeArray(writer, value, depth - 1);
  else if (value.constructor === Object) writeObject(writer, value, depth - 1);
  else writeInstance(writer, value, depth - 1);
}

/** By tag, not `instanceof`, so that values from another realm count too. */
const kindOf = (value: object) => Object.prototype.toString.call(value).slice(8, -1);

function writeInstance(writer: Writer, value: object, depth: number): void {
  const kind = kindOf(value);
  if (kind === 'Object') writeObject(writer, value, depth);
  else if (kind === 'Uint8Array') writeBytes(writer, value as Uint8Array);
  else if (kind === 'String' || kind === 'Number' || kind === 'Boolean') write(writer, value.valueOf(), depth);
  else throw new Unsendable(kind === 'Date' ? 'an invalid Date' : `${/^[AEIO]/.test(kind) ? 'an' : 'a'} ${kind}`);
}

function writeNumber(writer: Writer, value: number): void {
  writer.reserve(9);
  const at = writer.at;
  if ((value | 0) !== value) {
    if (!Number.isFinite(value)) throw new Unsendable(`${value}`);
    writer.bytes[at] = Tag.Float64;
    writer.view.setFloat64(at + 1, value, true);
    writer.at = at + 9;
  } else if (value >= 0 && value < Tag.ShortText) {
    writer.bytes[writer.at++] = value;
  } else {
    writer.bytes[at] = Tag.Int32;
    writer.view.setInt32(at + 1, value, true);
    writer.at = at + 5;
  }
}

function writeText(writer: Writer, text: string): void {
  const length = text.length;
  if (length > MAX_SHORT_TEXT) return text.isWellFormed() ? writeUtf8(writer, text) : writeUtf16(writer, text);
  writer.reserve(length + 1);
  const bytes = writer.bytes;
  let at = writer.at;
  let seen = 0;
  bytes[at++] = Tag.ShortText + length;
  for (let index = 0; index < length; index++) seen |= bytes[at++] = text.charCodeAt(index);
  if (seen < 128) writer.at = at;
  else writeUtf16(writer, text);
}

function writeUtf8(writer: Writer, text: string): void {
  writer.reserve(5 + text.length * 3);
  endText(writer, Tag.Utf8, utf8.encodeInto(text, writer.bytes.subarray(writer.at + 5)).written);
}

function writeUtf16(writer: Writer, text: string): void {
  writer.reserve(5 + text.length * 2);
  const { view, at } = writer;
  for (let index = 0; index < text.length; index++) view.setUint16(at + 5 + index * 2, text.charCodeAt(index), true);
  endText(writer, Tag.Utf16, text.length * 2);
}

/** Fills in the five bytes that were left before it. */
function endText(writer: Writer, tag: Tag, size: number): void {
  writer.bytes[writer.at] = tag;
  writer.view.setUint32(writer.at + 1, size, true);
  writer.at += 5 + size;
}

function writeBytes(writer: Writer, bytes: Uint8Array): void {
  writer.byte(Tag.Bytes);
  writer.uint(bytes.length);
  writer.append(bytes);
}

function writeArray(writer: Writer, array: unknown[], depth: number): void {
  const length = array.length;
  writer.byte(Tag.Array);
  writer.uint(length);
  let index = 0;
  try {
    for (; index < length; index++) write(writer, simplify(array[index], index), depth);
  } catch (thrown) {
    throw inside(array, index, thrown);
  }
}

function writeObject(writer: Writer, object: object, depth: number): void {
  const values = [];
  let shape = shapes;
  for (const key in object) {
    if (!Object.prototype.hasOwnProperty.call(object, key)) continue;
    const value = simplify((object as Record<string, unknown>)[key], key);
    if (value === undefined) continue;
    shape = shape.next !== undefined && shape.next.key === key ? shape.next : shape.child(key);
    values.push(value);
  }
  writer.append(shape.head ?? shape.encode());
  let index = 0;
  try {
    for (; index < values.length; index++) write(writer, values[index], depth);
  } catch (thrown) {
    throw inside(object, shape.keys()[index]!, thrown);
  }
}

function inside(parent: object, key: string | number, thrown: unknown): unknown {
  if (thrown instanceof Unsendable) {
    thrown.path.push(key);
    thrown.parents.push(parent);
  }
  return thrown;
}
