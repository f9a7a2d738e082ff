import { refused } from '../support/rig.js';
import { useReflexRig } from '../support/reflexes.js';

describe('a common mistake is named, with its place', () => {
  const rig = useReflexRig();

  it('a misspelt hook', () =>
    refused(
      rig.serve({ a: 'return {\n  onMesage() {},\n};' }),
      'INVALID_CONFIG',
      /a\.ts:4: .*Did you mean "onMessage"/,
    ));

  it('a misspelt reflex', () =>
    refused(rig.serve({ filter: 'return {};' }, ['filtre']), 'INVALID_CONFIG', /reflexes\.json:1: .*"filter"/));

  it('an import that the package does not export', async () => {
    rig.write({}, ['a']);
    rig.scratch.write({
      'reflexes/a.ts':
        "import { match } from 'reflexmq/reflex';\nexport default { setup: () => ({ onMessage: () => match() }) };",
    });
    const problem = /a\.ts:1: 'reflexmq\/reflex' does not export "match"/;
    await refused(rig.server({ config: rig.scratch.path('config') }), 'INVALID_CONFIG', problem);
  });

  it('a name that the package does not export, reached through its namespace', async () => {
    rig.write({}, ['a']);
    rig.scratch.write({ 'reflexes/a.ts': "import * as mq from 'reflexmq';\nexport default mq.defineReflex({});" });
    const problem = /a\.ts:2: 'reflexmq' does not export "defineReflex".*'reflexmq\/reflex'/;
    await refused(rig.server({ config: rig.scratch.path('config') }), 'INVALID_CONFIG', problem);
  });

  it('defineReflex from the wrong entry point', async () => {
    rig.write({}, ['a']);
    rig.scratch.write({
      'reflexes/a.ts': "import { defineReflex } from 'reflexmq';\nexport default defineReflex({});",
    });
    await refused(
      rig.server({ config: rig.scratch.path('config') }),
      'INVALID_CONFIG',
      /a\.ts:1: .*'reflexmq\/reflex'/,
    );
  });

  it('a hook that returns false', async () => {
    const server = await rig.serve({ a: 'return { onMessage: () => false };' });
    await refused((await rig.connect()).send('x', 'y', {}), 'REFLEX_FAILED');
    await server.logs.find(({ reason, at }) => /reject: 'why'/.test(reason) && at.endsWith('a.ts:3'));
  });

  it('a number for options, and get() of an event that is not there', async () => {
    const box = await rig.connect({ name: 'box', events: { audit: {} } });
    await refused(box.request('box', 'audit', {}, 5000), 'INVALID_ARGUMENT', /timeoutMs/);
    await refused(box.get({ event: 'audt' }), 'INVALID_ARGUMENT', /"audt" is not one/);
  });
});
