import { defineReflex } from 'reflexmq/reflex';

export default defineReflex({
  options: {
    type: 'object',
    properties: { patterns: { type: 'array', items: { type: 'string' } } },
    required: ['patterns'],
  },
  async setup({ options, thread }) {
    const { isBanned } = thread<typeof import('./scan.ts')>('./scan.ts');
    // A pattern with a mistake in it now fails the reload, and not every message.
    await isBanned('', options.patterns);

    return {
      async onMessage({ body }) {
        if (typeof body?.text !== 'string') return { reject: 'A post needs a text' };
        if (await isBanned(body.text, options.patterns)) return { reject: 'Please keep it civil' };
      },
    };
  },
});
