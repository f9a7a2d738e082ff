import { defineReflex } from 'reflexmq/reflex';

const names = { type: 'array', items: { type: 'string' } } as const;

export default defineReflex({
  options: { type: 'object', properties: { fields: names, exceptFor: names }, required: ['fields', 'exceptFor'] },
  setup({ options: { fields, exceptFor } }) {
    function mask(value: unknown): unknown {
      if (Array.isArray(value)) return value.map(mask);
      if (typeof value !== 'object' || value === null || value instanceof Uint8Array) return value;
      const masked = Object.entries(value).map(([key, inner]) => [key, fields.includes(key) ? '***' : mask(inner)]);
      return Object.fromEntries(masked);
    }

    return {
      onDeliver({ body }, { user }) {
        if (user === undefined || !exceptFor.includes(user)) return { change: { body: mask(body) } };
      },
    };
  },
});
