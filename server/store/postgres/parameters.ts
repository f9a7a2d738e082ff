const oneOf = (...values: string[]) => ({ fits: (value: string) => values.includes(value), must: values.join(' or ') });
const matching = (pattern: RegExp, must: string) => ({ fits: (value: string) => pattern.test(value), must });
const text = matching(/^/, 'text');
const milliseconds = matching(/^\d+$/, 'a whole number of milliseconds');

/** The parameters of a store's URL that take effect. `pg` would pass over any other in silence. */
const supported = new Map(
  Object.entries({
    host: text,
    port: matching(/^\d+$/, 'a number'),
    user: text,
    password: text,
    dbname: text,
    options: text,
    application_name: text,
    fallback_application_name: text,
    ssl: text,
    sslmode: oneOf('disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full', 'no-verify'),
    sslrootcert: text,
    sslcert: text,
    sslkey: text,
    sslnegotiation: text,
    uselibpqcompat: oneOf('true', 'false'),
    channel_binding: oneOf('disable', 'prefer', 'require'),
    target_session_attrs: oneOf('any', 'read-write', 'primary'),
    connect_timeout: matching(/^[1-9]\d{0,3}$/, 'from 1 to 9999 seconds'),
    statement_timeout: milliseconds,
    lock_timeout: milliseconds,
    idle_in_transaction_session_timeout: milliseconds,
    query_timeout: milliseconds,
    // These values ask for nothing but what the store does anyway.
    client_encoding: matching(/^utf-?8$/i, 'UTF8'),
    gssencmode: oneOf('disable'),
    pgbouncer: oneOf('true'),
  }),
);

/** Throws for a parameter that would have no effect, and never shows its value. Of repeats, the last holds. */
export function parametersOf({ searchParams }: URL): Partial<Record<string, string>> {
  for (const [name, value] of searchParams) {
    const parameter = supported.get(name);
    if (parameter === undefined)
      throw new Error(`"${name}" is not supported. Remove it, or use one of ${[...supported.keys()].join(', ')}`);
    if (!parameter.fits(value)) throw new Error(`"${name}" must be ${parameter.must}`);
  }
  return Object.fromEntries(searchParams);
}
