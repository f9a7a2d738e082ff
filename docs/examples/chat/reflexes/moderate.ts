import { defineReflex, type Message } from 'reflexmq/reflex';

const MAX_LENGTH = 500;

export default defineReflex({
  options: { type: 'object', properties: { words: { type: 'array', items: { type: 'string' }, default: [] } } },
  setup({ options }) {
    const banned = new Set(options.words.map((word) => word.toLowerCase()));
    const mask = (word: string) => (banned.has(word.toLowerCase()) ? '*'.repeat(word.length) : word);
    return {
      // A visitor can publish without the page, so the body may be anything.
      onMessage({ event, delivery, body }: Message<{ text?: unknown } | undefined>) {
        const isTyping = event === 'typing';
        if (isTyping !== (delivery === 'transient')) return { reject: 'Lines are stored, and typing is transient.' };
        if (isTyping) return { change: { body: {} } };

        const text = body?.text;
        if (typeof text !== 'string' || text.trim() === '') return { reject: 'Say something.' };
        if (text.length > MAX_LENGTH)
          return { reject: `That is ${text.length} characters. The most is ${MAX_LENGTH}.` };
        if (/https?:\/\//i.test(text)) return { reject: 'No links, please.' };
        return { change: { body: { text: text.replace(/\p{L}+/gu, mask) } } };
      },
    };
  },
});
