type Parameters = Partial<Record<string, string>>;

const OPTIONAL_MODES = ['allow', 'prefer'];
const VERIFYING_MODES = ['require', 'verify-ca', 'verify-full'];

/** The query that makes `pg` do what a URL's parameters mean here, and whether a database without TLS will do. */
export function tlsOf(given: Parameters): { query: URLSearchParams; optional: boolean } {
  const query = new URLSearchParams(given as Record<string, string>);
  const { sslmode, sslrootcert, sslnegotiation, uselibpqcompat } = given;
  const optional = OPTIONAL_MODES.includes(sslmode ?? '');
  if (sslrootcert === 'system') {
    if (!VERIFYING_MODES.includes(sslmode ?? 'verify-full'))
      throw new Error('sslrootcert=system needs sslmode=verify-full');
    query.delete('sslrootcert');
    query.set('sslmode', 'verify-full');
  } else if (optional) {
    if (sslnegotiation === 'direct') throw new Error('sslnegotiation=direct needs sslmode=verify-full');
    // As in libpq: the certificate is checked only against an `sslrootcert`, and its name is not.
    query.set('sslmode', 'require');
    query.set('uselibpqcompat', 'true');
  } else if (VERIFYING_MODES.includes(sslmode ?? '') && uselibpqcompat !== 'true') {
    // `pg` does the same, with a warning that its next version will check less.
    query.set('sslmode', 'verify-full');
  }
  return { query, optional };
}
