import { declarationOf } from '../../sdk/options.js';
import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import { jsonSchemaOf } from '../../sdk/standard-schema.js';
import { checkOptions } from '../config/check.js';
import type { Limits } from '../config/limits.js';
import { patternsOf } from '../config/match.js';
import { closest, invalid, type Locate } from '../config/problems.js';
import type { RoomRules } from '../core/model/policy.js';
import { compileEvents } from '../schema/events.js';
import type { Context, LocalService, ReflexDefinition, RoomSettings } from './api.js';
import { hookNames } from './hook-names.js';
import { OptionError } from './option-error.js';
import { type Reflex, SETUP_TIMEOUT_MS } from './reflex.js';
import * as is from '../operations/shapes.js';

const functionNames = [...hookNames, 'isStuck', 'dispose'];
const checkService = is.shape<Declaration>(
  is.record({ ...is.traits, name: is.name }, ['name', 'events']),
  'its service',
);
const patterns = { ...is.name, type: ['string', 'array'], items: is.name };
const quota = is.record({
  match: is.record({ service: patterns, event: patterns }),
  concurrency: is.integer(0),
  capacity: is.integer(0),
  startRate: is.record({ messages: is.integer(1, 1_000_000), everyMs: is.duration(1) }, ['messages', 'everyMs']),
});
const keep = is.record({ messages: is.integer(1), bytes: is.integer(1), ms: is.duration(1) });
const schema = { type: ['object', 'boolean'] };
const roomEvents = { type: 'object', additionalProperties: is.record({ schema, assertFormats: is.flag }) };
const settings = {
  rooms: { type: 'array', items: is.record({ match: patterns, keep, events: roomEvents }, ['match']) },
  quotas: { type: 'array', items: quota },
  compressFramesAbove: is.integer(0),
  ignoresBodies: is.flag,
  service: true,
  codec: true,
};
const checkSettings = is.shape(is.record(settings), 'what setup returned');

const setupTookTooLong = (limitMs: number) =>
  new Error(
    `it was not set up within ${limitMs} ms. Sending and storing wait for setup to end, so it must not await them.`,
  );

/** Evaluates a reflex and runs its `setup`. Throws INVALID_CONFIG with the file and line of whatever is wrong. */
export async function setUp(
  reflex: Reflex,
  context: Omit<Context<unknown>, 'options'>,
  locate: Locate,
  limits: Limits,
): Promise<void> {
  const { bundle, entry, name } = reflex;
  const run = async () => {
    const definition = (await bundle.evaluate(reflex.sandbox.surroundings())) as Partial<ReflexDefinition> | null;
    if (typeof definition?.setup !== 'function') throw new Error('its default export must be defineReflex({ setup })');
    const options = await checkOptions(definition.options, entry.options ?? {}, locate);
    const hooks: unknown = await definition.setup({ ...context, options });
    if (typeof hooks !== 'object' || hooks === null) throw new Error('setup must return an object of hooks');
    // Before the check, so that whatever `setup` opened is disposed if the check fails.
    reflex.hooks = hooks;
    reflex.isSetUp = true;
    checkHooks(reflex, limits);
    if (reflex.shadow !== undefined) reflex.hooks = reflex.shadow.adopt(hooks);
    reflex.service = reflex.hooks.service;
    reflex.rooms = (reflex.hooks.rooms ?? []).map((one) => rulesOf(one, limits));
    await Promise.all(reflex.pools.map(({ ready }) => ready));
  };
  try {
    await reflex.inTime(run(), SETUP_TIMEOUT_MS, setupTookTooLong);
  } catch (error) {
    void reflex.dispose();
    if (error instanceof OptionError) throw invalid(locate(error.path), error.message);
    if (error instanceof ReflexError && error.code === 'INVALID_CONFIG') throw error;
    throw new ReflexError(
      'INVALID_CONFIG',
      `${reflex.locate(error) ?? bundle.file}: the reflex "${name}" cannot load: ${messageOf(error)}`,
    );
  }
}

/** A mistyped hook would be a filter that never runs. */
function checkHooks({ hooks, bundle, name }: Reflex, limits: Limits): void {
  const known = [...functionNames, ...Object.keys(settings)];
  for (const [key, value] of Object.entries(hooks)) {
    if (!known.includes(key)) {
      const guess = closest(key, known);
      const where = bundle.locateSource(typeof value === 'function' ? `${value}` : `${key}:`) ?? bundle.file;
      const fix = guess ? `Did you mean "${guess}"?` : `They are: ${known.join(', ')}.`;
      throw invalid(where, `the reflex "${name}" cannot load: "${key}" is not a hook. ${fix}`);
    }
    if (functionNames.includes(key) && value !== undefined && typeof value !== 'function')
      throw new Error(`"${key}" must be a function`);
  }
  const { rooms, quotas, compressFramesAbove, ignoresBodies, codec, service } = hooks;
  checkSettings({ rooms, quotas, compressFramesAbove, ignoresBodies });
  for (const one of [codec ?? []].flat()) {
    if (typeof one.name === 'string' && typeof one.encode === 'function' && typeof one.decode === 'function') continue;
    throw new Error('its codec must be { name, encode, decode }');
  }
  if (service !== undefined) checkLocalService(service, limits);
}

function rulesOf({ match, keep, events }: RoomSettings, limits: Limits): RoomRules {
  const declared = Object.entries(events ?? {}).map(([event, settings]) => [
    event,
    { ...settings, schema: jsonSchemaOf(settings.schema, `rooms.events.${event}.schema`) },
  ]);
  return { match: patternsOf(match), keep, events: events && compileEvents(Object.fromEntries(declared), limits) };
}

export function checkLocalService(service: LocalService, limits: Limits): void {
  const { events } = checkService(declarationOf(service));
  const [unhandled] = Object.entries(events!).find(([, event]) => event.pull) ?? [];
  if (unhandled !== undefined) throw new Error(`the event "${unhandled}" of its service needs a handler`);
  compileEvents(events, limits);
}
