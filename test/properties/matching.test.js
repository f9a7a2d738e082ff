import assert from 'node:assert/strict';
import fc from 'fast-check';
import { useRig } from '../support/rig.js';

const word = (...letters) => fc.string({ unit: fc.constantFrom(...letters), minLength: 1, maxLength: 2 });
const some = (fields) => fc.record(fields, { requiredKeys: [], noNullPrototype: true });
const propertiesOf = (text) => {
  const scalar = fc.oneof(text, fc.constantFrom(1, '1', true, null));
  const value = fc.oneof(scalar, fc.array(scalar, { maxLength: 3 }));
  return fc
    .array(fc.tuple(fc.constantFrom('p', 'constructor', '__proto__'), value), { maxLength: 2 })
    .map(Object.fromEntries);
};
const [name, pattern] = [word('a', 'b'), word('a', 'b', '*')];
const identity = some({ name, type: name, properties: propertiesOf(name) });
const profile = some({
  name: pattern,
  type: pattern,
  names: fc.array(pattern, { minLength: 1, maxLength: 3 }),
  properties: propertiesOf(pattern),
});

/** The rules of docs/reference/protocol.md, with no index and no shortcut. */
function matches({ names, properties = {}, ...fields }, service) {
  const fits = (wanted, actual) =>
    typeof wanted === 'string'
      ? typeof actual === 'string' && new RegExp(`^${wanted.replaceAll('*', '.*')}$`).test(actual)
      : wanted === actual;
  const held = new Map(Object.entries(service.properties ?? {}));
  const has = (key, wanted) => held.has(key) && [held.get(key)].flat().some((actual) => fits(wanted, actual));
  return (
    Object.entries(fields).every(([field, wanted]) => wanted === '*' || fits(wanted, service[field])) &&
    (names === undefined || names.some((wanted) => fits(wanted, service.name))) &&
    Object.entries(properties).every(
      ([key, all]) => [all].flat().length > 0 && [all].flat().every((one) => has(key, one)),
    )
  );
}

describe('a profile on a running server', () => {
  const rig = useRig();

  it('lists and reaches the services that a plain reading of the rules gives, also after they change', async () => {
    const server = await rig.server();
    const services = await Promise.all(
      fc.sample(identity, { seed: 1, numRuns: 30 }).map(async (declared, index) => {
        const machine = `m${index}`;
        const service = await server.connect({ ...declared, machine, events: { ping: { handler() {} } } });
        rig.later(() => service.close({ timeoutMs: 0 }));
        return { ...declared, machine, service };
      }),
    );
    const sender = services[0].service;
    let hits = 0;
    const agrees = async (wanted) => {
      const expected = services.filter((one) => matches(wanted, one)).map(({ machine }) => machine);
      const listed = (await sender.services(wanted)).map(({ machine }) => machine);
      assert.deepEqual(new Set(listed), new Set(expected));
      const { copies } = await sender.broadcast(wanted, 'ping', null, { delivery: 'transient' });
      assert.equal(copies, expected.length);
      if (expected.length > 0) hits++;
    };
    await fc.assert(fc.asyncProperty(profile, agrees), { seed: 7600, numRuns: 400 });
    const changes = fc.sample(propertiesOf(name), { seed: 2, numRuns: services.length });
    await Promise.all(
      services.map((one, index) => one.service.update({ properties: (one.properties = changes[index]) })),
    );
    // The same profiles, whose matches the server has remembered.
    await fc.assert(fc.asyncProperty(profile, agrees), { seed: 7600, numRuns: 400 });
    assert.ok(hits > 100, `only ${hits} profiles matched anybody`);
  });
});
