import { defineReflex, type Hooks, type Message } from 'reflexmq/reflex';

export default defineReflex({
  options: {
    type: 'object',
    properties: {
      max: { type: 'integer', default: 1 },
      name: { type: 'string' },
      mode: { enum: ['fast', 'safe'] },
      rules: { type: 'array', items: { type: 'object', properties: { on: { type: 'boolean' } }, required: ['on'] } },
    },
    required: ['mode', 'rules'],
  },
  setup({ options }) {
    options satisfies { max: number; name?: string; mode: 'fast' | 'safe'; rules: { on: boolean }[] };
    // @ts-expect-error: it has no default and is not required
    options.name satisfies string;
    // @ts-expect-error: it is a number
    options.max satisfies string;
    // @ts-expect-error: no such option
    options.other satisfies unknown;
    return {};
  },
});

export const hooks: Hooks[] = [
  // @ts-expect-error: a boolean is no verdict
  { onMessage: () => true },
  // @ts-expect-error: a mistyped verdict
  { onMessage: () => ({ rejected: 'no' }) },
  // @ts-expect-error: onDeliver cannot forward
  { onDeliver: () => ({ forward: [{}] }) },
  // @ts-expect-error: a message is read-only
  { onAccept: (message) => (message.event = 'other') },
  // @ts-expect-error: the body of a plain Message is unknown
  { onAccept: (message: Message) => message.body.text },
  // @ts-expect-error: a typed body is checked
  { onAccept: (message: Message<{ amount: number }>) => message.body.text },
];
