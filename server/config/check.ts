import { Ajv2020, type ErrorObject, type ValidateFunction } from 'ajv/dist/2020.js';
import formats from 'ajv-formats';
import { messageOf } from '../../sdk/protocol/errors.js';
import { after, jsonSchemaOf, pathOf, standardOf } from '../../sdk/standard-schema.js';
import { explain, placeOf, typesOf } from './explain.js';
import { invalid, label, type Locate } from './problems.js';
import { convert, substitutedKeys } from './variables.js';

/** Returns a copy of a value with defaults filled in, or throws `INVALID_CONFIG`. */
export type Check<T> = (value: unknown, locate: Locate) => T;

/** With `shapeOnly`, defaults and the content of text are left to a library's own check. */
export function checker<T>(schema: object, shapeOnly = false): Check<T> {
  let validate: ValidateFunction | undefined;
  return (value, locate) => {
    validate ??= compile(schema, locate, shapeOnly);
    const result = copy(value);
    while (!validate(result)) {
      const errors = validate.errors ?? [];
      if (!errors.filter((error) => convertVariable(error, result)).length) throw explain(errors, result, locate);
    }
    return result as T;
  };
}

/**
 * Checks a reflex's options; `locate` gets paths within them. Without a schema, any options pass. Gives a promise if
 * the schema is a library's and async. Its JSON form finds unknown keys, and the types of variables.
 * Only the very object that `readReflexesConfig` gave, not a clone, knows which of its texts came from variables.
 */
export function checkOptions(schema: object | undefined, options: unknown, locate: Locate): unknown {
  const standard = standardOf(schema);
  const closed = schema && { unevaluatedProperties: false, ...jsonSchemaOf(schema, 'options') };
  const shaped = checker({ type: 'object', ...closed }, standard !== undefined)(options ?? {}, locate);
  if (standard === undefined) return shaped;
  return after(standard.validate(shaped), (result) => {
    if (!result.issues) return result.value;
    const [issue] = result.issues;
    const path = pathOf(issue!).map((key) => (/^\d+$/.test(key) ? Number(key) : key));
    throw invalid(locate(path), `${label(path.length > 0 ? path : ['options'])} is not valid: ${issue!.message}`);
  });
}

function compile(schema: object, locate: Locate, shapeOnly: boolean): ValidateFunction {
  // An instance each, because Ajv keeps all that it compiles and reloads bring new schemas without end.
  const ajv = new Ajv2020({
    allErrors: true,
    verbose: true,
    useDefaults: !shapeOnly,
    strict: false,
    strictNumbers: true,
    logger: false,
    meta: false,
    validateSchema: false,
    // Each is run a few times, so tidying its code would only slow the start.
    code: { optimize: false },
  });
  if (shapeOnly) ajv.removeKeyword('pattern');
  else formats.default(ajv);
  try {
    return ajv.compile({ ...schema, $async: false });
  } catch (cause) {
    throw invalid(locate([]), `the options schema is not valid (${messageOf(cause)}). Mend it in the reflex.`, {
      cause,
    });
  }
}

/** Turns the text of a variable into the type that `error` asks for, and says whether it did. */
function convertVariable(error: ErrorObject, root: unknown): boolean {
  const { path, holder } = placeOf(error, root);
  const key = String(path.at(-1));
  const text = holder?.[key];
  if (error.keyword !== 'type' || !holder || typeof text !== 'string') return false;
  const value = substitutedKeys.get(holder)?.has(key) ? convert(text, typesOf(error)) : undefined;
  if (value !== undefined) holder[key] = value;
  return value !== undefined;
}

/** Not `structuredClone`: options given in code may hold functions and instances, which pass as they are. */
function copy(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value;
  const prototype: unknown = Object.getPrototypeOf(value);
  if (!Array.isArray(value) && prototype !== Object.prototype && prototype !== null) return value;
  const result = Array.isArray(value)
    ? value.map(copy)
    : Object.fromEntries(
        Object.entries(value).flatMap(([key, item]) => (item === undefined ? [] : [[key, copy(item)]])),
      );
  const substituted = substitutedKeys.get(value);
  if (substituted) substitutedKeys.set(result, substituted);
  return result;
}
