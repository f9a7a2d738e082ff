import { defineReflex, type Message } from 'reflexmq/reflex';

// An example filter. Change it while the server runs: the next message meets the new version.
export default defineReflex({
  options: { type: 'object', properties: { word: { type: 'string', default: 'spam' } } },
  setup: ({ options }) => ({
    onMessage({ body }: Message<{ text?: unknown } | undefined>) {
      const text = typeof body?.text === 'string' ? body.text : '';
      if (text.toLowerCase().includes(options.word.toLowerCase())) return { reject: 'No spam, please' };
    },
  }),
});
