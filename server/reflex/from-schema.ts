interface Scalars {
  string: string;
  number: number;
  integer: number;
  boolean: boolean;
  null: null;
}

/** The type of the values that a JSON Schema accepts once its defaults are filled in. Covers the common keywords. */
export type FromSchema<Schema> = Schema extends { const: infer Value }
  ? Value
  : Schema extends { enum: readonly (infer Value)[] }
    ? Value
    : Schema extends { type: infer Type }
      ? OfType<Type extends readonly (infer One)[] ? One : Type, Schema>
      : Schema extends { anyOf: readonly (infer One)[] } | { oneOf: readonly (infer One)[] }
        ? FromSchema<One>
        : unknown;

type OfType<Type, Schema> = Type extends keyof Scalars
  ? Scalars[Type]
  : Type extends 'array'
    ? (Schema extends { items: infer Item } ? FromSchema<Item> : unknown)[]
    : Schema extends { properties: infer Fields }
      ? Flat<
          { -readonly [Key in Present<Fields, Schema>]: FromSchema<Fields[Key]> } & {
            -readonly [Key in Exclude<keyof Fields, Present<Fields, Schema>>]?: FromSchema<Fields[Key]>;
          }
        >
      : Record<string, Schema extends { additionalProperties: infer Value } ? FromSchema<Value> : unknown>;

/** The keys that are required or have a default. */
type Present<Fields, Schema> = {
  [Key in keyof Fields]: Fields[Key] extends { default: unknown }
    ? Key
    : Schema extends { required: readonly (infer Required)[] }
      ? Key & Required
      : never;
}[keyof Fields] &
  keyof Fields;

type Flat<T> = { [Key in keyof T]: T[Key] };
