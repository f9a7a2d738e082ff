import type { FromSchema } from 'reflexmq/reflex';

const text = { type: 'string', minLength: 1, maxLength: 200 } as const;

const fields = {
  cron: text,
  timeZone: text,
  everyMs: { type: 'integer', minimum: 10, maximum: 1e12 },
  to: text,
  event: text,
  body: {},
  missed: { enum: ['once', 'skip'] },
  overlap: { type: 'boolean' },
} as const;

const schedule = {
  type: 'object',
  properties: fields,
  required: ['to', 'event'],
  additionalProperties: false,
} as const;

export const options = {
  type: 'object',
  properties: { schedules: { type: 'object', propertyNames: text, additionalProperties: schedule, default: {} } },
} as const;

export const namedSchedule = {
  ...schedule,
  properties: { name: text, ...fields },
  required: ['name', 'to', 'event'],
} as const;

export const nameOnly = {
  type: 'object',
  properties: { name: text },
  required: ['name'],
  additionalProperties: false,
} as const;

export type Options = FromSchema<typeof options>;
export type Schedule = FromSchema<typeof schedule>;
export type NamedSchedule = FromSchema<typeof namedSchedule>;
