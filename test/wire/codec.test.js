import assert from 'node:assert/strict';
import { runInNewContext } from 'node:vm';
import fc from 'fast-check';
import { Reader, Span, Writer } from '../../dist/sdk/protocol/bytes.js';
import { decode } from '../../dist/sdk/protocol/decode.js';
import { encode } from '../../dist/sdk/protocol/encode.js';
import { refused, useRig } from '../support/rig.js';

const holds = (...property) => fc.assert(fc.property(...property), { seed: 7600, numRuns: 1500 });
const carried = (value) => decode(encode(value));
const asJson = (value) => JSON.parse(JSON.stringify(value));
const nested = (depth) => (depth === 0 ? 0 : [nested(depth - 1)]);

const codeUnit = fc.integer({ min: 0, max: 0xffff }).map((unit) => String.fromCharCode(unit));
const text = fc.oneof(
  fc.string({ maxLength: 80, size: 'max' }),
  fc.string({ unit: 'binary' }),
  fc.string({ unit: codeUnit }),
);
const key = fc.oneof(text, fc.constantFrom('__proto__', 'constructor', 'toJSON', 'length', '0', '7', '', 'a'));
const number = fc.oneof(fc.integer(), fc.maxSafeInteger(), fc.double({ noNaN: true, noDefaultInfinity: true }));
const leaf = fc.oneof(text, number, fc.constantFrom(true, false, null, undefined), fc.date({ noInvalidDate: true }));
const { body } = fc.letrec((tie) => ({
  body: fc.oneof(
    { maxDepth: 4 },
    leaf,
    fc.array(tie('body'), { maxLength: 5 }),
    fc.array(fc.tuple(key, tie('body')), { maxLength: 5 }).map(Object.fromEntries),
  ),
}));

describe('a body', () => {
  const rig = useRig();

  it('arrives as JSON would carry it, with its keys in order', () => {
    holds(body, (value) => {
      assert.deepEqual(carried([value]), asJson([value]));
      assert.equal(JSON.stringify(carried(value)), JSON.stringify(value));
    });
  });

  it('follows JSON for toJSON, boxed values, instances, holes and inherited keys', () => {
    const value = {
      keyed: [{ toJSON: (name) => `at ${name}` }],
      dropped: { toJSON() {} },
      boxed: [Object(1), Object('a'), Object(false)],
      instance: Object.assign(Object.create({ inherited: 1 }), { own: 2 }),
      bare: Object.assign(Object.create(null), { a: 1 }),
      holes: Object.assign([], { 2: -0 }),
      url: new URL('http://localhost/a'),
    };
    assert.deepEqual(carried(value), asJson(value));
  });

  it('keeps __proto__, constructor and toJSON as plain keys, however often their shape is seen', () => {
    const value = JSON.parse('{"__proto__":{"admin":true},"constructor":1,"toJSON":"x","\\"}\\u2028":2}');
    for (let round = 0; round < 600; round++) {
      const got = carried(value);
      assert.deepEqual(got, value);
      assert.equal(got.admin, undefined);
    }
  });

  it('is not confused with a shape that differs in one character', () => {
    const names = Array.from({ length: 24 }, (_, at) => `${'k'.repeat(at)}x`.padEnd(24, 'k'));
    for (const name of [...names, ...names])
      for (let round = 0; round < 300; round++) assert.deepEqual(carried({ [name]: round }), { [name]: round });
  });

  it('keeps lone surrogates, a byte order mark and NUL, in keys and values of any length', () => {
    for (const odd of ['\ud800', '\udc00\ud800', '\ufeff', '\0', 'é', '😀'])
      for (const length of [0, 15, 16, 62, 63, 64, 70_000]) {
        const string = odd + 'a'.repeat(length);
        assert.deepEqual(carried({ [string]: string }), { [string]: string });
      }
  });

  it('carries bytes at any depth, as a copy that the receiver owns', () => {
    holds(fc.uint8Array({ maxLength: 600, size: 'max' }), (bytes) => {
      const got = carried({ list: [bytes, Buffer.from(bytes), bytes.subarray(1)] });
      assert.deepEqual(got, { list: [bytes, bytes, bytes.slice(1)] });
      assert.equal(got.list[0].buffer.byteLength, bytes.length);
    });
  });

  it('carries a Buffer from another realm as bytes', () => {
    const buffer = runInNewContext('new (class extends Uint8Array { toJSON() { return "text"; } })([1, 2])');
    assert.deepEqual(carried(buffer), Uint8Array.of(1, 2));
  });

  it('may be encoded while another one is', () => {
    const value = ['before', { toJSON: () => carried({ inner: 'x'.repeat(100) }) }, 'after'];
    assert.deepEqual(carried(value), asJson(value));
  });

  const cycle = { list: [] };
  cycle.list.push(cycle);
  const refusals = [
    [{ a: new Map() }, 'body.a is a Map'],
    [[1, new Set()], 'body[1] is a Set'],
    [{ a: { 'b c': NaN } }, 'body.a["b c"] is NaN'],
    [{ a: [-Infinity] }, 'body.a[0] is -Infinity'],
    [1n, 'body is a bigint'],
    [{ skipped: undefined, a() {} }, 'body.a is a function'],
    [{ a: Symbol() }, 'body.a is a symbol'],
    [{ a: new Float32Array(1) }, 'body.a is a Float32Array'],
    [{ a: new ArrayBuffer(1) }, 'body.a is an ArrayBuffer'],
    [{ a: new Date(NaN) }, 'body.a is an invalid Date'],
    [{ a: new Error('x') }, 'body.a is an Error'],
    [{ a: /x/ }, 'body.a is a RegExp'],
    [{ a: Promise.resolve() }, 'body.a is a Promise'],
    [cycle, 'body.list[0] is a cycle'],
    [nested(257), 'body[0][0][0][0] is nested deeper than 256 levels'],
    [{ toJSON: () => assert.fail('broken') }, 'body could not be read: broken'],
  ];
  for (const [value, reason] of refusals) {
    it(`is refused with its path: ${reason}`, () => {
      assert.throws(
        () => encode(value),
        ({ code, message }) => code === 'INVALID_BODY' && message.startsWith(reason),
      );
      assert.deepEqual(carried({ next: 1 }), { next: 1 });
    });
  }

  it('is taken at the call, and travels whole at the deepest nesting', async () => {
    const service = await rig.connect({ name: 'box', events: { put: {} } });
    const value = { count: 1, bytes: Uint8Array.of(1), deep: nested(255) };
    const sent = service.send('box', 'put', value);
    value.count = value.bytes[0] = 2;
    await sent;
    await refused(service.send('box', 'put', { a: new Map() }), 'INVALID_BODY', /body\.a is a Map/);
    assert.deepEqual((await service.get()).body, { count: 1, bytes: Uint8Array.of(1), deep: nested(255) });
  });
});

describe('mangled bytes', () => {
  function attempt(bytes) {
    try {
      return { value: decode(Span.of(bytes)) };
    } catch (error) {
      assert.equal(error.code, 'PROTOCOL_ERROR', error.stack);
    }
  }

  it('give a value that can be sent on, or PROTOCOL_ERROR', () => {
    const edits = fc.array(fc.tuple(fc.nat(), fc.oneof(fc.nat(255), fc.integer({ min: 0xc0, max: 0xcb }))));
    holds(body, edits, (value, changes) => {
      const bytes = new Uint8Array(encode(value).toBytes());
      for (const [at, byte] of changes) bytes[at % bytes.length] = byte;
      encode(attempt(bytes)?.value);
    });
  });

  it('are refused when cut short, too deep, or longer than they say', () => {
    holds(body, fc.nat(), (value, cut) => {
      const bytes = encode(value).toBytes();
      assert.equal(attempt(bytes.subarray(0, cut % bytes.length)), undefined);
      assert.equal(attempt(Uint8Array.of(...bytes, 0)), undefined);
    });
    assert.equal(attempt(Buffer.from(`${'c801'.repeat(100_000)}00`, 'hex')), undefined);
    assert.equal(attempt(Buffer.from('c8ffffffffffffff0f', 'hex')), undefined);
  });
});

describe('a number in a record', () => {
  it('keeps every safe integer', () => {
    holds(fc.oneof(fc.nat(), fc.maxSafeNat()), (value) => {
      const writer = new Writer(16);
      writer.uint(value);
      assert.equal(new Reader(writer.take()).uint(), value);
    });
  });
});
