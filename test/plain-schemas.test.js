import assert from 'node:assert/strict';
import { runInNewContext } from 'node:vm';
import { useReflexRig } from './support/reflexes.js';
import { refused } from './support/rig.js';

class LibrarySchema {
  type = 'object';
}

describe('a schema that is not plain JSON', () => {
  const rig = useReflexRig();
  const cases = [
    { schema: new LibrarySchema(), path: '' },
    { schema: () => true, path: '' },
    { schema: Object.defineProperty({}, 'toJSON', { value: () => ({ type: 'number' }) }), path: '' },
    { schema: { type: 'object', validate() {} }, path: '.validate' },
    { schema: { properties: { amount: new LibrarySchema() } }, path: '.properties.amount' },
    { schema: { anyOf: [true, { pattern: /a/ }] }, path: '.anyOf.1.pattern' },
    { schema: { const: new Date(0) }, path: '.const' },
    { schema: { maximum: NaN }, path: '.maximum' },
    { schema: { maximum: 1n }, path: '.maximum' },
  ];

  for (const key of ['schema', 'reply']) {
    it(`is refused as "${key}", with its place and the way out`, async () => {
      const service = await rig.connect({ name: 'till' });
      for (const { schema, path } of cases) {
        const reason = new RegExp(`"events.pay.${key}${path}" is not plain JSON.*Standard Schema`);
        await refused(rig.connect({ events: { pay: { [key]: schema } } }), 'INVALID_ARGUMENT', reason);
        await refused(service.addEvent('pay', { [key]: schema }), 'INVALID_ARGUMENT', reason);
      }
      await service.addEvent('other');
    });
  }

  it("is refused in a reflex's service", async () => {
    const service = `{ name: 'till', events: { pay: { schema: new (class {})(), handler() {} } } }`;
    const reason = /"events.pay.schema" is not plain JSON/;
    await refused(rig.serve({ a: `return { service: ${service} };` }), 'INVALID_CONFIG', reason);
    await rig.serve({ a: `await context.declare(${service}).catch(probe.note); return {};` });
    assert.match((await rig.notes.next()).message, reason);
  });

  it("is refused as a reflex's options", async () => {
    rig.write({}, ['a']);
    rig.save(
      'reflexes/a.ts',
      'export default { options: { properties: { max: new (class {})() } }, setup: () => ({}) };',
    );
    const reason = /a\.ts.*"options.properties.max" is not plain JSON.*Standard Schema/;
    await refused(rig.server({ config: rig.scratch.path('config') }), 'INVALID_CONFIG', reason);
  });

  it('is not one with hidden properties, no prototype, a part used twice or the prototype of another realm', async () => {
    const amount = Object.assign(Object.create(null), { type: 'number', title: undefined, default: null });
    const properties = { amount, tip: amount, toJSON: runInNewContext(`({ enum: ['a'] })`) };
    const schema = { type: 'object', properties, [Symbol('kind')]: () => {} };
    Object.defineProperty(schema, '~standard', { value: { validate() {} } });
    const till = await rig.receiver('till', 'pay', { schema });
    await till.send('till', 'pay', { amount: 5 });
    await refused(till.send('till', 'pay', { amount: 'lots' }), 'INVALID_BODY');
  });
});
