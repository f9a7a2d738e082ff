import { existsSync } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { join, relative } from 'node:path';
import { defineCommand, UsageError } from './command.js';
import { configFolder, storeFlags } from './flags.js';
import { print } from './output.js';

const reflex = `import { defineReflex, type Message } from 'reflexmq/reflex';

export default defineReflex({
  options: { type: 'object', properties: { maxAmount: { type: 'number', default: 100 } } },
  setup: ({ options }) => ({
    onMessage({ body }: Message<{ amount?: number } | undefined>) {
      if ((body?.amount ?? 0) > options.maxAmount) return { reject: \`The limit is \${options.maxAmount}\` };
    },
  }),
});
`;

const testOf = (name: string) => `import assert from 'node:assert/strict';
import { test } from 'node:test';
import { tryReflex } from 'reflexmq/testing';

test('${name} refuses an amount over the limit', async (t) => {
  const server = await tryReflex(new URL('./${name}.ts', import.meta.url), { options: { maxAmount: 10 } });
  t.after(() => server.close());
  const shop = await server.connect({ name: 'shop', events: { pay: { handler: () => 'paid' } } });

  assert.equal(await shop.request('shop', 'pay', { amount: 10 }), 'paid');
  await assert.rejects(shop.request('shop', 'pay', { amount: 11 }), { code: 'REJECTED' });
});
`;

export const create = defineCommand({
  summary: 'Write a reflex and its test',
  operands: 'reflex NAME',
  flags: { config: storeFlags.config },
  example: 'reflexmq new reflex spending-cap',

  async run({ config }, [kind, name = '']) {
    if (kind !== 'reflex' || !/^[a-z0-9][\w-]*$/i.test(name)) {
      throw new UsageError(
        'new takes the word "reflex" and a name of letters, digits and dashes. See reflexmq new --help.',
      );
    }
    const { readReflexesConfig } = await import('../config/index.js');
    const folder = configFolder(config);
    const directory = relative('.', folder === undefined ? 'reflexes' : (await readReflexesConfig(folder)).directory);
    const [source, test] = [join(directory, `${name}.ts`), join(directory, `${name}.test.mjs`)];
    const taken = [source, test, ...['', '.js', '.mjs'].map((ending) => join(directory, name + ending))].find(
      existsSync,
    );
    if (taken !== undefined) throw new Error(`${taken} is there already. Choose another name.`);
    await mkdir(directory || '.', { recursive: true });
    await Promise.all([writeFile(source, reflex), writeFile(test, testOf(name))]);
    await print(
      `wrote ${source}`,
      `wrote ${test}`,
      '',
      `Test it:  node --test ${test}`,
      `Run it:   add { "use": "${name}" } to reflexes.json`,
    );
  },
});
