/** The part of JSON Schema that the configuration's definitions use. */
export interface Schema {
  type?: string | string[];
  description?: string;
  properties?: Record<string, Schema>;
  items?: Schema;
  [keyword: string]: unknown;
}

/** A name with a stray space or control character would silently match nothing. */
export const TRIMMED = '^(?!\\s)[^\\x00-\\x1f\\x7f]*[^\\s\\x00-\\x1f\\x7f]$';

export const text = { type: 'string', minLength: 1 };
export const word = { ...text, pattern: TRIMMED };
// A longer timer overflows and fires at once.
export const duration = { type: 'integer', minimum: 1, maximum: 2 ** 31 - 1 };
export const logLevel = { enum: ['debug', 'info', 'warn', 'error', 'silent'] };
export const patterns = { ...word, type: ['string', 'array'], minItems: 1, items: word };

export function record(properties: Record<string, Schema>): Schema {
  return { type: 'object', additionalProperties: false, properties };
}
