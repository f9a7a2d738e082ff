import assert from 'node:assert/strict';
import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { compileFunction } from 'node:vm';
import { toStandardJsonSchema } from '@valibot/to-json-schema';
import { type } from 'arktype';
import * as v from 'valibot';
import { z } from 'zod';
import { root, startNode } from '../support/processes.js';
import { useReflexRig } from '../support/reflexes.js';
import { listen, refused } from '../support/rig.js';

const isEven = (count) => count % 2 === 0;
const split = (text) => text.split(' ');

/** Each has a transform, a refinement, a default, and bytes, which JSON Schema cannot describe. */
const libraries = {
  zod: `z.object({
    words: z.string().transform(split),
    count: z.number().refine(isEven, 'must be even').default(2),
    photo: z.instanceof(Uint8Array).optional(),
  })`,
  Valibot: `toStandardJsonSchema(v.object({
    words: v.pipe(v.string(), v.transform(split)),
    count: v.optional(v.pipe(v.number(), v.check(isEven, 'must be even')), 2),
    photo: v.optional(v.instance(Uint8Array)),
  }))`,
  ArkType: `type({
    words: type('string').pipe(split),
    count: type('number').narrow((count, context) => isEven(count) || context.mustBe('even')).default(2),
    'photo?': type.instanceOf(Uint8Array),
  })`,
};
const preludes = {
  zod: `import { z } from 'zod';`,
  Valibot: `import * as v from 'valibot'; import { toStandardJsonSchema } from '@valibot/to-json-schema';`,
  ArkType: `import { type } from 'arktype';`,
};
const scope = { z, v, type, toStandardJsonSchema, isEven, split };

describe("a library's schema", () => {
  const rig = useReflexRig();

  for (const [library, source] of Object.entries(libraries)) {
    it(`of ${library} is checked by the server, and then by the library`, async () => {
      const schema = compileFunction(`return ${source}`, Object.keys(scope))(...Object.values(scope));
      const shop = await rig.receiver('shop', 'order', { schema, handler: (body, message) => [body, message.body] });
      const parsed = { words: ['a', 'b'], count: 2, photo: new Uint8Array([1]) };
      const reply = await shop.request('shop', 'order', { words: 'a b', photo: parsed.photo });
      assert.deepEqual(reply, [parsed, parsed]);
      await refused(shop.send('shop', 'order', { words: 1 }), 'INVALID_BODY', /body.words must be string/);

      const odd = { words: '', count: 3 };
      const { handlerCode } = await refused(shop.request('shop', 'order', odd), 'HANDLER_FAILED', /body.count: .*even/);
      assert.equal(handlerCode, 'INVALID_BODY');
      await refused(shop.send('shop', 'order', odd, { until: 'processed' }), 'HANDLER_FAILED');
      assert.equal((await shop.deadLetters()).at(-1).attempts, 1);
      assert.equal(shop.got.all.length, 1);
    });

    it(`of ${library} gives a reflex its options, and checks the mail of its service`, async () => {
      symlinkSync(join(root, 'node_modules'), rig.scratch.path('node_modules'));
      const reflex = `${preludes[library]}
        const isEven = ${isEven.toString()}, split = ${split.toString()}, schema = ${source};
        export default { options: schema, setup: ({ options }) =>
          ({ service: { name: 'local', events: { ask: { schema, handler: (body) => [options, body] } } } }) };`;
      const use = (options) => rig.write({}, [{ use: 'a', options }]);
      rig.save('reflexes/a.ts', reflex);
      use({ words: 'a b' });
      const server = await rig.server({ config: rig.scratch.path('config') });
      assert.deepEqual(await (await rig.connect()).request('local', 'ask', { words: 'c', count: 4 }), [
        { words: ['a', 'b'], count: 2 },
        { words: ['c'], count: 4 },
      ]);
      await server.close();
      const start = () => rig.server({ config: rig.scratch.path('config') });
      use({ words: '', count: 3 });
      await refused(start(), 'INVALID_CONFIG', /reflexes.json:1: "count" is not valid: .*even/);
      use({ words: '', cuont: 2 });
      await refused(start(), 'INVALID_CONFIG', /"cuont"/);
    });
  }

  const reply = z.object({ total: z.number().refine(async (total) => total > 0), currency: z.string().default('EUR') });

  it('shapes a reply, and leaves alone what a handler returns to a plain send', async () => {
    const shop = await rig.receiver('shop', 'order', { reply, handler: async (body) => body });
    assert.deepEqual(await shop.request('shop', 'order', { total: 1, secret: 2 }), { total: 1, currency: 'EUR' });
    await refused(shop.request('shop', 'order', { total: 0 }), 'HANDLER_FAILED', /reply.total: /);
    await shop.send('shop', 'order', 'no receipt', { until: 'processed' });
  });

  it('holds for direct requests', async () => {
    const event = { schema: z.number().refine(isEven), reply, handler: (total) => ({ total }) };
    await rig.receiver('shop', 'order', event, { direct: true });
    const caller = await rig.connect();
    assert.deepEqual(await caller.request('shop', 'order', 2, { direct: true }), { total: 2, currency: 'EUR' });
    await refused(caller.request('shop', 'order', 3, { direct: true }), 'HANDLER_FAILED', /body: /);
  });

  it('holds for get() and ack()', async () => {
    const schema = z
      .number()
      .refine(async (count) => isEven(count))
      .transform(String);
    const shop = await rig.connect({ name: 'shop', events: { order: { schema, reply } } });
    const errors = listen(shop, 'error');
    const jobs = await Promise.all([1, 2, 4].map((body) => shop.submit('shop', 'order', body)));
    const good = await shop.get();
    assert.equal(good.body, '2');
    await good.ack({ total: 1 });
    await refused((await shop.get()).ack({ total: 0 }), 'INVALID_BODY', /reply.total/);
    await refused(shop.result(jobs[0].id), 'HANDLER_FAILED', /body: /);
    assert.deepEqual(await shop.result(jobs[1].id), { total: 1, currency: 'EUR' });
    await refused(shop.result(jobs[2].id), 'HANDLER_FAILED', /reply.total/);
    assert.equal(errors.all.length, 1);
  });

  it('is refused, with the way out, if it cannot give its JSON Schema', async () => {
    const reason = /"events.order.schema" cannot give its JSON Schema.*toStandardJsonSchema/;
    await refused(rig.connect({ events: { order: { schema: v.string() } } }), 'INVALID_ARGUMENT', reason);
  });

  it('is only JSON once z.toJSONSchema() has converted it', async () => {
    const schema = z.toJSONSchema(z.object({ count: z.number().default(2) }), { io: 'input' });
    const shop = await rig.receiver('shop', 'order', { schema, handler: (body) => body });
    assert.deepEqual(await shop.request('shop', 'order', { other: 1 }), { other: 1 });
  });

  it("gives handlers and a reflex's options their types", async () => {
    const flags = '--ignoreConfig --noEmit --strict --skipLibCheck --module nodenext --types node'.split(' ');
    const tsc = startNode(join(root, 'node_modules/typescript/bin/tsc'), [...flags, 'test/schemas/typed.ts'], {
      cwd: root,
    });
    assert.equal((await tsc.exited).code, 0, tsc.logs.map(({ msg }) => msg).join('\n'));
  });
});
