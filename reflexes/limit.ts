import { defineReflex, type Message } from 'reflexmq/reflex';

const patterns = { anyOf: [{ type: 'string' }, { type: 'array', items: { type: 'string' } }] } as const;
const count = { type: 'integer', minimum: 0 } as const;

const rate = {
  type: 'object',
  properties: {
    per: { enum: ['user', 'service', 'all'], default: 'user' },
    messages: { type: 'integer', minimum: 1 },
    everyMs: { type: 'integer', minimum: 1, default: 1000 },
    burst: { type: 'integer', minimum: 1 },
  },
  required: ['messages'],
  additionalProperties: false,
} as const;

const startRate = {
  type: 'object',
  properties: { messages: { type: 'integer', minimum: 1, maximum: 1_000_000 }, everyMs: rate.properties.everyMs },
  required: ['messages'],
  additionalProperties: false,
} as const;

const quota = {
  type: 'object',
  properties: {
    match: { type: 'object', properties: { service: patterns, event: patterns }, additionalProperties: false },
    concurrency: count,
    capacity: count,
    startRate,
  },
  required: ['match'],
  additionalProperties: false,
} as const;

const SWEEP_MS = 10_000;
const MAX_SENDERS = 100_000;

/** A sender with no user, or no name, is counted by itself. */
const keys = {
  user: ({ namespace, from }: Message) => (from.user === undefined ? from.id : `${namespace}\n${from.user}`),
  service: ({ namespace, from }: Message) => (from.name === undefined ? from.id : `${namespace}\n${from.name}`),
  all: () => '',
};

export default defineReflex({
  options: { type: 'object', properties: { rate, quotas: { type: 'array', items: quota, default: [] } } },
  setup({ options: { rate, quotas }, state }) {
    if (rate === undefined && quotas.length === 0) throw new Error('give a "rate", "quotas", or both');
    if (quotas.some(({ concurrency, capacity, startRate }) => (concurrency ?? capacity ?? startRate) === undefined))
      throw new Error('each quota needs a "concurrency", a "capacity" or a "startRate"');
    if (rate === undefined) return { quotas };
    // Time owed at one rate means nothing at another.
    if (state.rate !== JSON.stringify(rate))
      Object.assign(state, { rate: JSON.stringify(rate), allowances: new Map() });
    // For each key, when its allowance will be whole again. A key whose allowance is whole needs no entry.
    const allowances = state.allowances as Map<string, { wholeAt: number }>;
    // The global is a getter.
    const clock = performance;
    const costMs = rate.everyMs / rate.messages;
    // A hair of slack, so that rounding never costs a message.
    const allowanceMs = ((rate.burst ?? rate.messages) + 1e-6) * costMs;
    const keyOf = keys[rate.per];
    // Building a key and hashing it costs more than all the rest.
    const senderKeys = new WeakMap<Message['from'], string>();
    setInterval(() => {
      for (const [key, { wholeAt }] of allowances) if (wholeAt <= clock.now()) allowances.delete(key);
    }, SWEEP_MS);

    function allowanceOf(message: Message) {
      let key = senderKeys.get(message.from);
      if (key === undefined) senderKeys.set(message.from, (key = keyOf(message)));
      let allowance = allowances.get(key);
      if (allowance !== undefined) return allowance;
      if (allowances.size >= MAX_SENDERS) allowances.delete(allowances.keys().next().value!);
      allowances.set(key, (allowance = { wholeAt: 0 }));
      return allowance;
    }

    return {
      quotas,
      ignoresBodies: true,
      onMessage(message) {
        const allowance = allowanceOf(message);
        const now = clock.now();
        const owedMs = Math.max(allowance.wholeAt - now, 0) + costMs;
        if (owedMs <= allowanceMs) return void (allowance.wholeAt = now + owedMs);
        const reject = `the limit is ${rate.messages} messages every ${rate.everyMs} ms`;
        return { reject, code: 'CAPACITY_EXCEEDED', retryAfterMs: Math.ceil(owedMs - allowanceMs) };
      },
    };
  },
});
