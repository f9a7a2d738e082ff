import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { Type } from '@sinclair/typebox';
import { z } from 'zod';
import { encode } from '../../dist/sdk/protocol/encode.js';
import { SchemaDocument } from '../../dist/server/contracts/document.js';
import { compileSchema } from '../../dist/server/schema/validator.js';
import { refused, useRig } from '../support/rig.js';

const Place = Type.Object({ town: Type.String() }, { $id: 'Place' });
const Tree = Type.Recursive((Self) => Type.Object({ children: Type.Array(Self) }), { $id: 'Tree' });
const [home, leaf, badTree] = [{ town: 'Ely' }, { children: [] }, { children: [1] }];
const openApi = (schema) => z.toJSONSchema(schema, { target: 'openapi-3.0' });

/** What `model_json_schema()` of pydantic 2.13 gave for a model with these fields. */
const Order = JSON.parse(readFileSync(new URL('pydantic.json', import.meta.url), 'utf8'));
const order = { price: '1.50', code: 'a-b#1', unit: 'KG', name: 'Zoë', at: [1, 'a'], pet: { kind: 'cat' } };
const slips = [{ price: '.' }, { code: 'a#' }, { unit: 'g' }, { name: '1' }, { at: [1] }, { pet: {} }, { next: {} }];

/** A schema, bodies that fit it, and bodies that do not. */
const cases = {
  "zod's hostname": [z.hostname(), ['mq.example.com'], ['no host']],
  "zod's duration": [z.iso.duration(), ['P1DT2H'], ['P']],
  "zod's emoji": [z.emoji(), ['😀'], ['a']],
  'a script, and a lookbehind': [z.string().regex(/^\p{Script=Greek}+(?<!ς)$/u), ['αβ'], ['ab', 'ας']],
  'needless escapes': [{ pattern: String.raw`^[\w-.\@]+\-\_\ \d{2}]{$` }, ['a-.@-_ 12]{'], ['a/-_ 12]{']],
  'a long repeat': [{ pattern: '^a{1,2000}$' }, ['a'.repeat(2000)], ['a'.repeat(2001)]],
  'lookaround in a key': [{ patternProperties: { '^(?!x)': false } }, [{ x: 1 }], [{ y: 1 }]],
  "TypeBox's tuple": [Type.Tuple([Type.Number(), Type.String()]), [[1, 'a']], [[1, 2], [1], [1, 'a', 3]]],
  'a repeated $id': [Type.Tuple([Place, Place]), [[home, home]], [[home, { town: 1 }]]],
  'a repeated recursive $id': [Type.Object({ a: Tree, b: Tree }), [{ a: leaf, b: leaf }], [{ a: leaf, b: badTree }]],
  'a recursive $id in a tuple': [Type.Tuple([Tree, Tree]), [[leaf, leaf]], [[leaf, badTree]]],
  'one $id for two schemas': [
    Type.Object({ a: Place, b: { ...Place, required: [] } }),
    [{ a: home, b: {} }],
    [{ a: {}, b: {} }],
  ],
  "pydantic's model": [Order, [{ ...order, next: order }], slips.map((slip) => ({ ...order, ...slip }))],
  "OpenAPI's nullable enum": [openApi(z.enum(['a']).nullable()), ['a', null], ['b']],
  "OpenAPI's nullable union": [openApi(z.union([z.string(), z.number()]).nullable()), ['a', 1, null], [true]],
  "OpenAPI's exclusive bound": [openApi(z.number().gt(0).lte(1)), [1], [0, 2]],
  "OpenAPI's components": [
    {
      nullable: true,
      allOf: [{ $ref: '#/components/schemas/default' }],
      components: { schemas: { default: { type: 'array', items: { type: 'string', nullable: true } } } },
    },
    [null, ['a', null]],
    [[1], 'a'],
  ],
  'data that looks like a schema': [
    { properties: { nullable: { const: { nullable: true, items: [] } } } },
    [{ nullable: { nullable: true, items: [] } }],
    [{ nullable: null }],
  ],
};

describe('schemas that tools generate', () => {
  const rig = useRig();

  for (const [name, [schema, good, bad]] of Object.entries(cases)) {
    it(`may have ${name}`, async () => {
      const forms = await rig.connect({ name: 'forms', events: { fill: { schema } } });
      for (const body of good) await forms.send('forms', 'fill', body);
      for (const body of bad) await refused(forms.send('forms', 'fill', body), 'INVALID_BODY', /^(?!.*cannot be)/);
    });
  }

  it('are refused if a $ref could mean either of two', async () => {
    const schema = Type.Object({ a: Place, b: { ...Place, required: [] }, c: Type.Ref('Place') });
    await refused(rig.connect({ events: { fill: { schema } } }), 'INVALID_ARGUMENT', /more than one schema/);
  });

  it('run a pattern that backtracks on the other thread, and only for so long', async () => {
    const schema = { pattern: '^(?=a)(a+)+$' };
    const forms = await rig.connect({ name: 'forms', events: { fill: { schema }, ping: { handler: () => 'pong' } } });
    const other = await rig.connect();
    const stuck = refused(forms.send('forms', 'fill', `${'a'.repeat(100)}!`), 'INVALID_BODY', /takes longer than/);
    assert.equal(await Promise.race([stuck, other.request('forms', 'ping')]), 'pong');
    await stuck;
    await forms.send('forms', 'fill', 'aaa');
    const validator = compileSchema(schema, { assertFormats: true, maxBytes: 100 });
    const verdict = validator.judge(encode('a'), 'body', 'a');
    assert.ok(verdict instanceof Promise, 'even a quick match is kept from this thread');
    assert.equal(await verdict, undefined);
  });

  it('are read alike for contracts', () => {
    assert.deepEqual(new SchemaDocument({ type: 'string', nullable: true }).root, { type: ['string', 'null'] });
  });
});
