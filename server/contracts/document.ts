import type { JsonSchema } from '../../sdk/protocol/types.js';
import { BY_NAME, DATA, normalize } from '../schema/normalize.js';

export type Keywords = Record<string, unknown>;

export interface Target {
  schema: unknown;
  /** The last step of the reference, or `''` for the root. */
  name: string;
}

/** Only something for relative references to be resolved against. Nothing is fetched. */
const ROOT = 'schema://document/';

export const isKeywords = (value: unknown): value is Keywords =>
  typeof value === 'object' && value !== null && !Array.isArray(value);
export const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);
export const entriesOf = (value: unknown): [string, unknown][] => (isKeywords(value) ? Object.entries(value) : []);

/** One schema that a server has accepted: where its references lead, and what its draft makes of its keywords. */
export class SchemaDocument {
  readonly root: JsonSchema;
  readonly draft7: boolean;
  readonly #bases = new Map<Keywords, string>();
  readonly #identified = new Map<string, unknown>();

  constructor(written: JsonSchema) {
    this.draft7 = isKeywords(written) && typeof written.$schema === 'string' && written.$schema.includes('draft-07');
    const root = (this.root = isKeywords(written) ? normalize(written, this.draft7) : written);
    this.#identified.set(ROOT, root);
    this.#index(root, ROOT);
  }

  /** Where its `$ref` leads, if it has one that can be followed. */
  targetOf(schema: Keywords): Target | undefined {
    const url = resolve(schema.$ref, this.#bases.get(schema) ?? ROOT);
    if (url === undefined) return undefined;
    const { resource, fragment } = url;
    const isPointer = fragment === '' || fragment.startsWith('/');
    const steps = isPointer && fragment !== '/' ? fragment.split('/').slice(1).map(unescapeStep) : [];
    let target = this.#identified.get(isPointer ? resource : `${resource}#${fragment}`);
    for (const step of steps) target = Object.hasOwn(Object(target), step) ? (target as Keywords)[step] : undefined;
    if (target === undefined) return undefined;
    return { schema: target, name: target === this.root ? '' : (steps.at(-1) ?? (fragment || basename(resource))) };
  }

  /** Whether it leads back to itself without passing into a property or an item, and so describes nothing. */
  isCircular(schema: unknown): boolean {
    const reached = new Set(this.#inPlace(schema));
    for (const one of reached) for (const next of this.#inPlace(one)) reached.add(next);
    return reached.has(schema);
  }

  /** The schemas of an array's first items, and of the rest. */
  itemsOf({ items, prefixItems, additionalItems }: Keywords): { first: unknown[]; rest: unknown } {
    if (Array.isArray(items)) return { first: items, rest: additionalItems };
    return { first: this.draft7 ? [] : listOf(prefixItems), rest: items };
  }

  typesOf({ type }: Keywords): unknown[] | undefined {
    return type === undefined ? undefined : [type].flat();
  }

  #inPlace(schema: unknown): unknown[] {
    if (!isKeywords(schema)) return [];
    return [this.targetOf(schema)?.schema, ...[schema.allOf, schema.anyOf, schema.oneOf].flatMap(listOf)];
  }

  #index(schema: unknown, outerBase: string): void {
    for (const member of listOf(schema)) this.#index(member, outerBase);
    if (!isKeywords(schema)) return;
    const id = resolve(schema.$id, outerBase);
    const base = id?.resource ?? outerBase;
    this.#bases.set(schema, base);
    if (id?.fragment === '') this.#identified.set(base, schema);
    for (const anchor of [id?.fragment, schema.$anchor, schema.$dynamicAnchor])
      if (typeof anchor === 'string') this.#identified.set(`${base}#${anchor}`, schema);
    for (const [keyword, value] of Object.entries(schema))
      if (!DATA.has(keyword))
        this.#index(BY_NAME.has(keyword) ? entriesOf(value).map(([, member]) => member) : value, base);
  }
}

function resolve(reference: unknown, base: string): { resource: string; fragment: string } | undefined {
  if (typeof reference !== 'string') return undefined;
  try {
    const { href, hash } = new URL(reference, base);
    return { resource: href.replace(/#.*/s, ''), fragment: decodeURIComponent(hash.slice(1)) };
  } catch {
    return undefined;
  }
}

const unescapeStep = (step: string) => step.replaceAll('~1', '/').replaceAll('~0', '~');
const basename = (url: string) => url.split(/[/:]/).at(-1)!;
