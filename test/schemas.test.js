import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { promisify } from 'node:util';
import fc from 'fast-check';
import { WebSocket } from 'ws';
import { compileSchema } from '../dist/server/schema/validator.js';
import { refused, useRig } from './support/rig.js';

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
    refuses({ $dynamicRef: '#a' }, /\$dynamicRef/);
    refuses(JSON.parse('{"properties":{"__proto__":false}}'), /__proto__/);
    refuses({ title: 'é'.repeat(40_000) }, /limits.schemaBytes of 65536/, 'TOO_LARGE');
    refuses(JSON.parse(`${'{"not":'.repeat(5000)}{}${'}'.repeat(5000)}`), /too deep/, 'TOO_LARGE');
  });

  it('reads draft 2020-12 unless $schema says draft-07', () => {
    assert.equal(check({ prefixItems: [{ type: 'string' }] }, [1]), 'body[0] must be string');
    const tuple = { items: [{ type: 'string' }] };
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

  it('runs patterns in linear time, and refuses backreferences', () => {
    assert.match(check({ pattern: '^(a+)+$' }, `${'a'.repeat(50_000)}!`), /must match pattern/);
    for (const pattern of ['(a)\\1', '(?<n>a)\\k<n>', '(', '[[:alpha:]]', 'a{,3}', '\\q']) {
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
    assert.match(check({ $defs, $ref: '#/$defs/0' }, 1), /^body cannot be checked.*longer than the 100 ms/);
  });

  it('gives up on a body that would take long, whichever keyword is slow, and works on afterwards', () => {
    const letters = Array.from({ length: 30_000 }, (_, i) => (Math.sin(i * i) > 0 ? 'a' : 'b')).join('');
    const many = (count, schema) => Array.from({ length: count }, () => schema);
    const wide = Object.fromEntries(many(10_000).map((_, i) => [`k${i}`, 0]));
    for (const [schema, slow, quick] of [
      [{ pattern: `${'a[ab]{999}'.repeat(9)}c|^a$` }, letters, 'a'],
      [
        { allOf: many(100, { $ref: '#/$defs/a' }), $defs: { a: { allOf: many(100, { uniqueItems: true }) } } },
        [letters, wide],
        [1],
      ],
      [
        { allOf: many(100, { $ref: '#/$defs/a' }), $defs: { a: { allOf: many(100, { minProperties: 1 }) } } },
        wide,
        { a: 1 },
      ],
    ]) {
      const validator = compile(schema);
      assert.match(validator.check(slow, 'body'), /cannot be checked: it takes longer than/);
      assert.equal(validator.check(quick, 'body'), undefined);
    }
  });

  it('judges a large body that is only long', () => {
    const items = Array.from({ length: 1_500_000 }, (_, i) => i);
    const $defs = { number: { type: 'number' }, text: { type: 'string' } };
    assert.equal(check({ $defs, items: { $ref: '#/$defs/number' } }, items), undefined);
    assert.match(check({ $defs, contains: { $ref: '#/$defs/text' } }, items), /^body must contain/);
  });

  it('stops compiling a schema that is slower than it looks', () => {
    const schema = { pattern: String.raw`[\p{L}\p{N}]`.repeat(4000) };
    assert.throws(() => compile(schema, { maxCompileMs: 5 }), {
      code: 'TOO_LARGE',
      message: /takes longer than limits.schemaCompileMs of 5\b/,
    });
    assert.equal(check({ pattern: String.raw`^[\p{Letter}\p{N}]$` }, 'é'), undefined);
  });

  it('compares values whatever their keys', () => {
    const value = () => ({ constructor: {}, valueOf: 1 });
    assert.equal(check({ const: value() }, value()), undefined);
    assert.equal(check({ enum: [1, value()] }, value()), undefined);
    assert.match(check({ enum: [] }, 1), /one of/);
  });

  it('ignores what its draft ignores', () => {
    assert.equal(check({ id: 'old', type: 'string', nullable: false }, 'a'), undefined);
    const reference = { definitions: { a: { type: 'number' } }, $ref: '#/definitions/a', minimum: 5 };
    const old = { $schema: 'http://json-schema.org/draft-07/schema#', ...reference };
    assert.deepEqual(
      [check(reference, 1), check(old, 1), check(old, '')],
      ['body must be >= 5', undefined, 'body must be number'],
    );
    assert.equal(check({ ...old, type: 'integer' }, 1.5), undefined);
    const definitions = { inner: { $id: 'other/a', type: 'string' }, outer: { $id: 'a', type: 'number' } };
    const allOf = [{ $id: 'other/', $ref: 'a' }];
    const based = { $schema: old.$schema, $id: 'https://example.com/', definitions, allOf };
    assert.deepEqual([check(based, 1), check(based, '')], [undefined, 'body must be number']);
  });

  it('asserts the international formats, and base64 as a whole', () => {
    for (const [format, good, bad] of [
      ['iri', 'https://例え.example/é', '/é'],
      ['iri-reference', '/é', 'a b'],
      ['idn-hostname', 'bücher.example', 'bü cher.example'],
      ['idn-email', 'zoë@bücher.example', 'zoë'],
      ['byte', 'QQ==', '!!!\nQUJD'],
    ]) {
      assert.deepEqual(
        [check({ format }, good), check({ format }, bad)],
        [undefined, `body must match format "${format}"`],
      );
    }
  });

  it('knows which properties were evaluated, through any mix of branches', () => {
    /** The keys that a schema evaluates, or undefined if it refuses the value. */
    function model(schema, value) {
      const { properties = {}, required = [], allOf = [], anyOf, oneOf, dependentSchemas = {} } = schema;
      const of = (part) => model(part ?? {}, value);
      const passing = (parts) => parts.map(of).filter(Boolean);
      const parts = [Object.keys(properties), ...allOf.map(of)];
      if (required.some((key) => !(key in value)) || (schema.not && of(schema.not))) return undefined;
      if (anyOf) parts.push(passing(anyOf).length > 0 && passing(anyOf).flat());
      if (oneOf) parts.push(passing(oneOf).length === 1 && passing(oneOf)[0]);
      if (schema.if) parts.push(of(schema.if) ?? [], of(of(schema.if) ? schema.then : schema.else));
      for (const [key, part] of Object.entries(dependentSchemas)) if (key in value) parts.push(of(part));
      if (!parts.every(Boolean)) return undefined;
      if (schema.additionalProperties) return Object.keys(value);
      if (schema.unevaluatedProperties === false && Object.keys(value).some((key) => !parts.flat().includes(key)))
        return undefined;
      return parts.flat();
    }
    const key = fc.constantFrom('a', 'b', 'c');
    const member = (inner) => {
      const list = fc.array(inner, { minLength: 1, maxLength: 2 });
      return fc.oneof(
        key.map((name) => ({ properties: { [name]: true } })),
        key.map((name) => ({ properties: { [name]: true }, required: [name] })),
        fc.constantFrom({ unevaluatedProperties: false }, { additionalProperties: true }),
        ...(inner.leaf
          ? []
          : [
              ...['allOf', 'anyOf', 'oneOf'].map((keyword) => fc.record({ [keyword]: list })),
              fc.record({ not: inner }),
              fc.record(Object.fromEntries(['if', 'then', 'else'].map((part) => [part, inner])), {
                requiredKeys: ['if'],
              }),
              fc.record({ dependentSchemas: fc.record({ a: inner }) }),
            ]),
      );
    };
    const level = (inner) =>
      fc.array(member(inner), { maxLength: 3, minLength: 1 }).map((parts) => Object.assign({}, ...parts));
    const schemas = level(level(level(Object.assign(fc.constant({}), { leaf: true }))));
    const values = ['abc', 'ab', 'ac', 'bc', 'a', 'b', 'c', ''].map((keys) =>
      Object.fromEntries(keys.split('').map((name) => [name, 1])),
    );
    fc.assert(
      fc.property(schemas, (inner) => {
        const items = { ...inner, unevaluatedProperties: false };
        const [validator, good] = [compile({ items }), values.filter((value) => model(items, value))];
        // After the good ones, so that what they evaluated could leak.
        for (const value of values)
          assert.equal(
            validator.check([...good, value], 'body') === undefined,
            good.includes(value),
            JSON.stringify(value),
          );
      }),
      { seed: 1, numRuns: 200 },
    );
  });

  it('forgets schemas that nobody holds', async () => {
    const script = `
      import { setImmediate } from 'node:timers/promises';
      import { compileSchema } from '${new URL('../dist/server/schema/validator.js', import.meta.url).href}';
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
    // Newer versions of V8 keep recent sources in a cache until memory is short.
    const flags = ['--expose-gc', '--no-compilation-cache', '--input-type=module'];
    const { stdout } = await promisify(execFile)(process.execPath, [...flags, '-e', script]);
    assert.ok(Number(stdout) < 1_000_000, `the heap grew by ${stdout}`);
  });
});

describe('declaring schemas', () => {
  const rig = useRig();
  const wide = (title, count) => ({
    title,
    properties: Object.fromEntries(Array.from({ length: count }, (_, i) => [`p${i}`, { type: 'string' }])),
  });
  const events = (prefix, count) =>
    Object.fromEntries(Array.from({ length: count }, (_, i) => [`e${i}`, { schema: wide(prefix + i, 100) }]));

  it('refuses a huge schema by the name of the limit, and matches a backtracking pattern in linear time', async () => {
    const service = await rig.receiver('words', 'say', { schema: { pattern: '^(a+)+$' } });
    await refused(
      service.addEvent('big', { reply: wide('', 2000) }),
      'TOO_LARGE',
      /reply of the event "big".*would take.*limits.schemaCompileMs of 500/,
    );
    await refused(service.addEvent('big', { schema: wide('', 9000) }), 'TOO_LARGE', /limits.schemaBytes/);
    await refused(service.send('words', 'say', `${'a'.repeat(5000)}!`), 'INVALID_BODY', /must match pattern/);
  });

  it('serves others, and takes their new schemas, while a large declaration compiles', async () => {
    const [sender, small] = [await rig.connect(), await rig.connect({ name: 'small' })];
    const socket = new WebSocket(rig.main.url);
    rig.later(() => socket.terminate());
    await once(socket, 'open');
    const answered = [];
    socket.on('message', (data) => answered.push(JSON.parse(data)));
    const call = (id, method, params) => socket.send(JSON.stringify({ jsonrpc: '2.0', id, method, params }));
    call(1, 'hello', { service: { name: 'busy' } });
    await once(socket, 'message');
    call(2, 'declare', { events: events('first', 60) });
    call(3, 'declare', { events: { last: {} } });

    await small.addEvent('echo', { schema: { title: 'new', type: 'number' }, handler: (body) => body });
    for (let i = 0; i < 3; i++) assert.equal(await sender.request('small', 'echo', i), i);
    assert.equal(answered.length, 1);

    while (answered.length < 3) await once(socket, 'message');
    assert.deepEqual(
      answered.filter(({ error }) => error),
      [],
    );
    assert.deepEqual(Object.keys((await sender.services('busy'))[0].events), ['last'], 'declarations apply in order');
  });

  it('opens a stored service under tighter limits', async () => {
    const first = await rig.server();
    await (await rig.connect({ name: 'kept', key: 'kept', events: events('kept', 2) })).close();
    await first.close();
    const limits = { schemaCompileMs: 1, schemaBytes: 10, eventsPerService: 1 };
    const second = await rig.server({ data: first.data, limits });
    const sender = await rig.connect({ servers: second.url });
    await refused(sender.addEvent('a', { schema: wide('', 1) }), 'TOO_LARGE');
    await refused(sender.send('kept', 'e1', { p1: 1 }), 'INVALID_BODY', /body.p1 must be string/);
  });
});
