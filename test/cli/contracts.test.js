import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { Parser } from '@asyncapi/parser';
import { Ajv } from 'ajv';
import { root, startNode } from '../support/processes.js';
import { roomsEntry } from '../rooms/support.js';
import { HOSTILE, useCli } from './support.js';

const AWKWARD = `it's "{odd}" */ #?~/${HOSTILE}`;
const text = { type: 'string' };
const record = (properties, more) => ({ type: 'object', properties, required: Object.keys(properties), ...more });

const ODD_ROOM = 'odd`${1}\\/*';
const rooms = roomsEntry(
  { match: 'chat/staff', events: { note: {} } },
  { match: 'chat/*', events: { say: { schema: record({ text }) } } },
  { match: 'chat/covered/*', events: { never: {} } },
  { match: ODD_ROOM, events: { odd: { schema: text } } },
  { match: 'free/*', keep: { messages: 1 } },
);

/** For each event: its schema, bodies that fit, and bodies that do not. */
const cases = {
  plain: [
    record({ amount: { type: 'integer', description: 'In cents.' }, kind: { enum: ['a', 1, null] } }),
    [{ amount: 1, kind: null }],
    [{ kind: 1 }, { amount: '1', kind: 1 }, { amount: 1, kind: 'b' }],
  ],
  tree: [
    record({ name: text, children: { type: 'array', items: { $ref: '#' } } }),
    [{ name: 'a', children: [{ name: 'b', children: [] }] }],
    [{ name: 'a', children: [{ name: 1, children: [] }] }],
  ],
  defs: [
    {
      $schema: 'https://json-schema.org/draft/2020-12/schema',
      $id: 'https://example.com/order',
      $defs: {
        'a/b c': text,
        'a-b-c': { $anchor: 'count', type: 'number' },
        inner: {
          $id: 'inner',
          $defs: { 'a/b c': { type: 'boolean' } },
          type: 'array',
          items: { $ref: '#/$defs/a~1b%20c' },
        },
      },
      ...record({ a: { $ref: '#/$defs/a~1b%20c', minLength: 1 }, b: { $ref: '#count' }, c: { $ref: 'inner' } }),
    },
    [{ a: 'x', b: 1, c: [true] }],
    [
      { a: 1, b: 1, c: [] },
      { a: 'x', b: 'x', c: [] },
      { a: 'x', b: 1, c: ['x'] },
    ],
  ],
  tuple: [
    { type: 'array', prefixItems: [text, { type: ['number', 'null'] }], items: false, minItems: 1 },
    [['a'], ['a', null]],
    [[], [1], ['a', 1, 1]],
  ],
  draft7: [
    {
      $schema: 'http://json-schema.org/draft-07/schema#',
      definitions: { n: { type: ['number', 'null'] } },
      type: 'array',
      items: [{ $ref: '#/definitions/n' }],
      additionalItems: { $ref: '#' },
    },
    [[null, [1]]],
    [['a'], [1, 1]],
  ],
  choice: [
    {
      type: 'object',
      discriminator: { propertyName: 'is' },
      oneOf: [record({ is: { const: 'a' }, a: text }), record({ is: { const: 'b' } })],
    },
    [{ is: 'a', a: '' }, { is: 'b' }],
    [{ is: 'a' }, { is: 'c' }],
  ],
  both: [{ allOf: [record({ a: text }), record({ b: text })] }, [{ a: '', b: '' }], [{ a: '' }]],
  map: [
    {
      type: 'object',
      properties: { name: text },
      additionalProperties: { type: 'number' },
      dependentRequired: { a: ['name'] },
    },
    [{ name: 'x', a: 1 }],
    [{ b: true }],
  ],
  never: [false, [], [1]],
  constructor: [{ const: { a: [1, -2] } }, [{ a: [1, -2] }], [{ a: [1] }]],
  [AWKWARD]: [
    record(
      { [AWKWARD]: { const: AWKWARD, description: `@ts-expect-error` }, $ref: text },
      { description: `*/ export const stray: number = ''; /*\u2028${HOSTILE}`, examples: [{ $ref: '#/nowhere' }] },
    ),
    [{ [AWKWARD]: AWKWARD, $ref: '' }],
    [
      { [AWKWARD]: 'other', $ref: '' },
      { [AWKWARD]: AWKWARD, $ref: 1 },
    ],
  ],
};

const declarations = [
  { name: 'shop', events: Object.fromEntries(Object.entries(cases).map(([event, [schema]]) => [event, { schema }])) },
  {
    name: 'photos',
    events: { store: { schema: record({ image: { bytes: true } }), reply: record({ id: text }) }, any: {} },
  },
  { name: 'mixed', events: { put: { schema: text }, old: {} } },
  { name: 'mixed', events: { put: { schema: { type: 'number' } } } },
  { name: 'loop', events: { put: { schema: { anyOf: [text, { $ref: '#' }] } } } },
  ...[AWKWARD, '__proto__', '日本', '中国', '1st'].map((name) => ({
    name,
    events: { [name]: { schema: cases.tree[0], reply: text } },
  })),
];

describe('contracts from a running server', () => {
  const { rig, path, write, start, ok, fails } = useCli();
  const declareAll = async (list) => {
    const server = await rig.server({ reflexes: [rooms] });
    for (const declaration of list) await rig.connect({ ...declaration, servers: server.url });
    return server;
  };

  it('compile with right calls and not with wrong ones, and are the same in any order', async () => {
    await declareAll(declarations);
    const reversed = await declareAll([...declarations, ...declarations].reverse());
    const [{ err }, again] = await Promise.all([
      start(['types', '--out', 'src/contract.ts']).ended,
      ok(['types', '--server', reversed.url]),
    ]);
    assert.match(err, /instances of "mixed" disagree on "put"/);
    assert.equal(readFileSync(path('src/contract.ts'), 'utf8'), again);
    assert.match(again, /\/\*\* In cents\. \*\/\n +amount: number;/);
    assert.doesNotMatch(again, /[^\n -~日本中国]/);

    const call = (...args) => `await mq.send(${args.map((arg) => JSON.stringify(arg)).join(', ')});`;
    const right = [
      ...Object.entries(cases).flatMap(([event, [, bodies]]) => bodies.map((body) => call('shop', event, body))),
      call('mixed', 'put', 1),
      `await mq.publish('chat/lobby', 'say', { text: 'hi' });`,
      `await mq.publish('chat/staff', 'note', 1);`,
      `await mq.publish(${JSON.stringify(ODD_ROOM.replace('*', 'x'))}, 'odd', 'a');`,
      `await mq.join('chat/a/b', { events: { say: ({ text }) => text.trim() } });`,
      call('mixed', 'put', 'a'),
      call('mixed', 'old', [{}]),
      call(AWKWARD, AWKWARD, { name: '', children: [] }),
      `(await mq.request('photos', 'store', { image: new Uint8Array() })).id satisfies string;`,
      `await connect<Contract, 'photos'>({ name: 'photos', events: { store: { handler: ({ image }) => ({ id: image.join() }) } } });`,
    ];
    const wrong = [
      ...Object.entries(cases).flatMap(([event, [, , bodies]]) => bodies.map((body) => call('shop', event, body))),
      call('shop', 'plain', { amount: 1, kind: 1, typo: 1 }),
      call('mixed', 'put', true),
      `await mq.publish('chat/lobby', 'say', { text: 1 });`,
      `await mq.publish('chat/lobby', 'never', 1);`,
      `await mq.publish('chat/staff', 'say', { text: 'hi' });`,
      `await mq.publish(${JSON.stringify(ODD_ROOM.replace('*', 'x'))}, 'say', { text: 'hi' });`,
      call('shpo', 'plain', {}),
      call('photos', 'plain', {}),
      call('photos', 'store', { image: 'AQ==' }),
      `(await mq.request('photos', 'store', { image: new Uint8Array() })).id satisfies number;`,
      `(await mq.request('photos', 'any', 1)).id;`,
    ];
    const prelude = `import { connect } from 'reflexmq'; import type { Contract } from './contract.js'; const mq = await connect<Contract>();`;
    const compilerOptions = { strict: true, noEmit: true, module: 'nodenext', skipLibCheck: true, types: [] };
    write({
      'package.json': '{ "type": "module" }',
      'tsconfig.json': JSON.stringify({ compilerOptions, include: ['src'] }),
      'src/calls.ts': [prelude, ...right, ...wrong.map((line) => `// @ts-expect-error\n${line}`)].join('\n'),
    });
    mkdirSync(path('node_modules'));
    symlinkSync(root, path('node_modules/reflexmq'), 'junction');
    const compiler = startNode(join(root, 'node_modules/typescript/bin/tsc'), [], { cwd: path() });
    assert.deepEqual([(await compiler.exited).code, compiler.logs], [0, []]);
  });

  it('are an AsyncAPI 3 document that its parser accepts, with schemas that mean the same', async () => {
    await declareAll(declarations);
    const output = await ok(['asyncapi', '--title', AWKWARD]);
    const { document, diagnostics } = await new Parser().parse(output);
    assert.deepEqual(
      diagnostics.filter(({ severity }) => severity === 0),
      [],
    );
    assert.equal(document.info().title(), AWKWARD);
    const operations = document.operations().all();
    const named = operations.map((one) => `${one.channels()[0].json().title} ${one.messages()[0].name()}`);
    const declared = declarations.flatMap(({ name, events }) => Object.keys(events).map((event) => `${name} ${event}`));
    const inRooms = ['chat/staff note', 'chat/* say', `${ODD_ROOM} odd`].map((event) => `Room ${event}`);
    assert.deepEqual(named.toSorted(), [...new Set(declared), ...inRooms, ...inRooms].toSorted());
    assert.deepEqual(operations[named.indexOf('photos store')].reply().messages()[0].payload().required(), ['id']);

    const { channels, components } = JSON.parse(output);
    const fits = (channel, event, body) => {
      const { payload } = Object.values(channels[channel].messages).find(({ name }) => name === event);
      return new Ajv({ strict: false, validateSchema: false }).validate({ allOf: [payload], components }, body);
    };
    for (const [event, [, good, bad]] of Object.entries(cases))
      for (const body of [...good, ...bad])
        assert.equal(fits('shop', event, body), good.includes(body), JSON.stringify(body));
    assert.equal(channels.room_chat.address, 'chat/{name}');
    assert.ok(fits('room_chat', 'say', { text: '' }) && !fits('room_chat', 'say', {}));
    assert.ok(!fits('shop', 'map', { a: 1 }));
    assert.ok(fits('photos', 'store', { image: { $bytes: 'AQ==' } }));
    assert.deepEqual(
      [1, 'a', true].map((body) => fits('mixed', 'put', body)),
      [true, true, false],
    );
  });

  it('do not replace a file when no service matches', async () => {
    await rig.server();
    write({ 'contract.ts': 'kept' });
    await fails(['types', '--out', 'contract.ts'], 5, /no named service/);
    assert.equal(readFileSync(path('contract.ts'), 'utf8'), 'kept');
  });
});
