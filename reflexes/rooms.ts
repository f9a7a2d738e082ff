import { defineReflex, type RoomSettings } from 'reflexmq/reflex';

const record = <const Fields>(properties: Fields) =>
  ({ type: 'object', properties, additionalProperties: false }) as const;
const count = { type: 'integer', minimum: 1 } as const;
const name = { type: 'string', minLength: 1 } as const;

const event = record({ schema: { type: ['object', 'boolean'] }, assertFormats: { type: 'boolean' } });
const room = {
  ...record({
    match: { ...name, type: ['string', 'array'], items: name },
    keep: record({ messages: count, bytes: count, ms: count }),
    events: { type: 'object', additionalProperties: event },
  }),
  required: ['match'],
} as const;

export default defineReflex({
  options: { type: 'object', properties: { rooms: { type: 'array', items: room } }, required: ['rooms'] },
  setup: ({ options }) => ({ rooms: options.rooms as RoomSettings[] }),
});
