import type { FromSchema } from 'reflexmq/reflex';

const text = { type: 'string', minLength: 1 } as const;
const texts = { type: 'array', items: text } as const;
const textOrTexts = { ...texts, type: ['string', 'array'], minLength: 1, minItems: 1 } as const;
const flag = { type: 'boolean' } as const;

const user = {
  type: 'object',
  properties: {
    password: {
      type: 'string',
      pattern: '^scrypt:1[0-8]:[\\w-]+:[\\w-]+$',
      description: 'the output of `reflexmq hash-password`',
    },
    tokens: { type: 'array', items: { type: 'string', minLength: 16 } },
    namespace: { type: 'string' },
    groups: texts,
  },
  additionalProperties: false,
} as const;

const jwt = {
  type: 'object',
  properties: {
    secret: { type: 'string', minLength: 32 },
    publicKey: text,
    jwksUrl: {
      type: 'string',
      pattern: '^https?://[^/@]+(/|$)',
      description: 'an https or http URL without a user or password',
    },
    jwksCacheMs: { type: 'integer', minimum: 1, default: 600_000 },
    issuer: textOrTexts,
    audience: textOrTexts,
    audienceClaim: textOrTexts,
    userClaim: { ...textOrTexts, default: 'sub' },
    namespaceClaim: textOrTexts,
    groupsClaim: { ...textOrTexts, default: 'groups' },
    clockSkewMs: { type: 'integer', minimum: 0, default: 10_000 },
  },
  additionalProperties: false,
} as const;

const send = {
  type: 'object',
  properties: {
    to: text,
    events: texts,
    delivery: { type: 'array', items: { enum: ['transient', 'guaranteed', 'persistent'] } },
  },
  required: ['to'],
  additionalProperties: false,
} as const;

const room = {
  type: 'object',
  properties: { match: textOrTexts, join: flag, publish: { ...texts, type: ['boolean', 'array'] } },
  required: ['match'],
  additionalProperties: false,
} as const;

const rule = {
  type: 'object',
  properties: {
    users: texts,
    groups: texts,
    register: texts,
    types: texts,
    properties: { type: 'object', additionalProperties: texts },
    send: { type: 'array', items: send },
    rooms: { type: 'array', items: room },
    list: flag,
    route: flag,
    administer: flag,
    metrics: flag,
  },
  additionalProperties: false,
} as const;

export const options = {
  type: 'object',
  properties: {
    users: { type: 'object', additionalProperties: user, default: {} },
    jwt,
    anonymous: text,
    rules: { type: 'array', items: rule, default: [] },
    failedLogins: { type: 'integer', minimum: 1, default: 5 },
    throttleMs: { type: 'integer', minimum: 1, default: 60_000 },
  },
} as const;

export type Options = FromSchema<typeof options>;
export type Rule = FromSchema<typeof rule>;
