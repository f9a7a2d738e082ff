import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { compileSchema } from '../dist/server/core/schemas.js';

const options = { assertFormats: true, maxBytes: 65_536 };
const compile = (schema, more) => compileSchema(schema, { ...options, ...more });
const check = (schema, value) => compile(schema).check(value, 'body');
const refuses = (schema, message, code = 'INVALID_ARGUMENT') => assert.throws(() => compile(schema), { code, message });
const bytes = Uint8Array.of(1, 2);

describe('event schemas', () => {
  it('names the path and the fault', () => {
    const schema = {
      type: 'object',
      required: ['amount'],
      additionalProperties: false,
      properties: {
        amount: { type: 'number' },
        lines: { items: { properties: { 'a/b': { enum: ['x', 'y'] } } } },
        note: { anyOf: [{ type: 'string' }, { type: 'null' }] },
      },
    };
    assert.equal(check(schema, { amount: 1 }), undefined);
    assert.equal(check(schema, 5), 'body must be object');
    assert.equal(check(schema, {}), 'body.amount is required');
    assert.equal(check(schema, { amount: '1' }), 'body.amount must be number');
    assert.equal(check(schema, { amount: 1, tip: 2 }), 'body.tip is not allowed');
    assert.equal(
      check(schema, { amount: 1, lines: [{}, { 'a/b': 1 }] }),
      'body.lines[1]["a/b"] must be one of ["x","y"]',
    );
    assert.equal(check(schema, { amount: 1, note: 1 }), 'body.note must match a schema in anyOf');
    assert.equal(check(true, 1), undefined);
    assert.equal(check(false, 1), 'body is not allowed');
  });

  it('refuses a bad schema, naming the cause', () => {
    refuses({ properties: { a: { type: 'nubmer' } } }, /schema\/properties\/a\/type/);
    for (const schema of [undefined, null, 'object', []]) refuses(schema, /object or a boolean/);
    refuses({ $async: true }, /\$async/);
    refuses({ items: { $async: true, type: 'string' } }, /async/);
    refuses({ $ref: 'urn:example:elsewhere' }, /urn:example:elsewhere/);
    refuses({ $schema: 'http://json-schema.org/draft-04/schema#' }, /draft-04.*not supported/);
    refuses({ unevaluatedItems: false }, /unevaluatedItems/);
    refuses({ if: {}, else: {}, unevaluatedProperties: false }, /unevaluatedProperties/);
    refuses({ $dynamicRef: '#a' }, /\$dynamicRef/);
    refuses(JSON.parse('{"properties":{"__proto__":false}}'), /__proto__/);
    refuses({ title: 'é'.repeat(40_000) }, /limit is 65536/, 'TOO_LARGE');
    refuses(JSON.parse(`${'{"not":'.repeat(5000)}{}${'}'.repeat(5000)}`), /too deep/, 'TOO_LARGE');
  });

  it('reads draft 2020-12 unless $schema says draft-07', () => {
    assert.equal(check({ prefixItems: [{ type: 'string' }] }, [1]), 'body[0] must be string');
    const tuple = { items: [{ type: 'string' }] };
    refuses(tuple, /items/);
    assert.equal(
      check({ $schema: 'http://json-schema.org/draft-07/schema#', ...tuple }, [1]),
      'body[0] must be string',
    );
  });

  it('asserts formats only when asked to', () => {
    assert.equal(check({ format: 'email' }, 'nobody'), 'body must match format "email"');
    assert.equal(compile({ format: 'email' }, { assertFormats: false }).check('nobody', 'body'), undefined);
    assert.equal(check({ format: 'unheard-of' }, 'x'), undefined);
  });

  it('shares one validator among equal schemas, whatever happens to them later', () => {
    const schema = { const: { a: 1 } };
    const validator = compile(schema);
    schema.const.a = 2;
    assert.equal(compile({ const: { a: 1 } }), validator);
    assert.equal(validator.check({ a: 1 }, 'body'), undefined);
    assert.throws(() => compile({ const: { a: 1 } }, { maxBytes: 5 }), { code: 'TOO_LARGE' });
  });

  it('keeps schemas with one $id apart', () => {
    assert.equal(check({ $id: 'urn:example:a', type: 'string' }, 'x'), undefined);
    assert.equal(check({ $id: 'urn:example:a', type: 'number' }, 'x'), 'body must be number');
    refuses({ $ref: 'urn:example:a' }, /resolve/);
  });

  it('never changes the value', () => {
    const value = { a: '1', extra: true };
    check({ properties: { b: { default: 1 }, a: { type: 'number' } } }, value);
    check({ additionalProperties: false }, value);
    assert.deepEqual(value, { a: '1', extra: true });
  });

  it('counts only own properties', () => {
    assert.equal(check({ required: ['constructor'] }, {}), 'body.constructor is required');
    assert.equal(check({ required: ['__proto__'] }, {}), 'body.__proto__ is required');
    assert.equal(check({ properties: { toString: { type: 'string' } } }, {}), undefined);
    const closed = { anyOf: [{ properties: { a: true } }, { properties: { b: true } }], unevaluatedProperties: false };
    assert.equal(check(closed, { constructor: 1 }), 'body.constructor is not allowed');
  });

  it('treats bytes as a type of their own', () => {
    const file = { properties: { data: { bytes: true } } };
    assert.equal(check(file, { data: bytes }), undefined);
    assert.equal(check(file, { data: Buffer.alloc(0) }), undefined);
    assert.equal(check(file, { data: [1, 2] }), 'body.data must be bytes (a Uint8Array)');
    for (const items of [{ type: 'object' }, { type: ['array', 'object'] }, { properties: {} }, { bytes: false }]) {
      assert.equal(check({ items }, [{}, bytes]), 'body[1] must NOT be bytes');
    }
    assert.equal(check({ $ref: '#/parts/a', parts: { a: { type: 'object' } } }, bytes), 'body must NOT be bytes');
    assert.equal(check({ oneOf: [{ type: 'object' }, { bytes: true }] }, bytes), undefined);
    assert.equal(check({ type: 'array' }, bytes), 'body must be array');
    assert.equal(check({}, bytes), undefined);
    refuses({ type: 'object', bytes: true }, /anyOf/);
  });

  it('matches patterns as JavaScript does', () => {
    const patterns = [
      String.raw`^\s$`,
      String.raw`^\S$`,
      String.raw`^[^\s.]+$`,
      String.raw`^[\s\S]$`,
      '^.$',
      '^[^]$',
      '[]',
      'a$',
      String.raw`^\p{L}\u00e9?$`,
      String.raw`\.`,
    ];
    for (const pattern of patterns) {
      for (const text of ['a', 'a\n', '\r', '\u00a0', '.', '😀', 'éé', '']) {
        assert.equal(
          check({ pattern }, text) === undefined,
          new RegExp(pattern, 'u').test(text),
          `${pattern} on ${text}`,
        );
      }
    }
    assert.match(check({ properties: { a: { pattern: '^a' }, b: { pattern: '^b' } } }, { a: 'a', b: 'a' }), /^body\.b/);
  });

  it('runs patterns in linear time, and refuses those that cannot be', () => {
    assert.match(check({ pattern: '^(a+)+$' }, `${'a'.repeat(50_000)}!`), /must match pattern/);
    for (const pattern of ['(?=a)', '(?<!a)b', '(a)\\1', '(?<n>a)\\k<n>', '(', '[a-z]{1000}'.repeat(20)]) {
      refuses({ pattern }, /pattern .* is not supported/);
    }
  });

  it('finds duplicates in a long array without comparing every pair', () => {
    const items = Array.from({ length: 100_000 }, (_, id) => ({ id, bytes }));
    assert.equal(check({ uniqueItems: true }, items), undefined);
    assert.match(check({ uniqueItems: true }, [...items, { bytes: Buffer.from(bytes), id: 7 }]), /duplicate/);
    assert.equal(check({ uniqueItems: true }, [1, '1', [1], { 0: 1 }, Uint8Array.of(1)]), undefined);
  });

  it('knows that 19.99 is a multiple of 0.01', () => {
    assert.equal(check({ multipleOf: 0.01 }, 19.99), undefined);
    assert.equal(check({ multipleOf: 0.01 }, 19.991), 'body must be multiple of 0.01');
  });

  it('refuses a value rather than overflow the stack or run for ever', () => {
    let deep = [];
    for (let i = 0; i < 100_000; i++) deep = [deep];
    assert.match(check({ items: { $ref: '#' } }, deep), /^body cannot be checked.*too deeply/);
    assert.equal(check({ items: { $ref: '#' } }, [[[]]]), undefined);

    const $defs = { 60: { type: 'number' } };
    for (let i = 0; i < 60; i++) $defs[i] = { allOf: [{ $ref: `#/$defs/${i + 1}` }, { $ref: `#/$defs/${i + 1}` }] };
    assert.match(check({ $defs, $ref: '#/$defs/0' }, 1), /^body cannot be checked.*\$refs/);
  });

  it('forgets schemas that nobody holds', async () => {
    const script = `
      import { setImmediate } from 'node:timers/promises';
      import { compileSchema } from '${new URL('../dist/server/core/schemas.js', import.meta.url).href}';
      async function heapAfter(from) {
        for (let i = from; i < from + 1000; i++) {
          const schema = { title: 'x'.repeat(5000), properties: { ['p' + i]: { pattern: 'a' + i } } };
          compileSchema(schema, ${JSON.stringify(options)}).check({}, 'body');
        }
        for (let i = 0; i < 10; i++) await setImmediate().then(() => gc());
        return process.memoryUsage().heapUsed;
      }
      const before = await heapAfter(0);
      console.log((await heapAfter(1000)) - before);`;
    const { stdout } = await promisify(execFile)(process.execPath, [
      '--expose-gc',
      '--input-type=module',
      '-e',
      script,
    ]);
    assert.ok(Number(stdout) < 1_000_000, `the heap grew by ${stdout}`);
  });
});
