import pg from 'pg';
import { messageOf, ReflexError } from '../../../sdk/protocol/errors.js';
import type { ClientConfig } from './client.js';
import { parametersOf } from './parameters.js';
import { tlsOf } from './tls.js';
import { types } from './types.js';

const CONNECT_SECONDS = 5;
/** After the last `@`, so that a comma in a password is not taken for one. */
const SEVERAL_HOSTS = /^postgres(ql)?:\/\/(.*@)?([^/?@]*,|[^@]*[?&]host=[^&@]*,)[^@]*$/;
const ONE_HOST = 'it must name one host. Use a name that follows the primary';

export interface Address {
  config: ClientConfig & { connectionTimeoutMillis: number };
  /** Host, port and database, for messages. */
  label: string;
}

/** Reads the URL, and the certificate files it names, once: a pool that failed to read them later would throw uncaught. */
export function addressOf(given: string): Address {
  if (SEVERAL_HOSTS.test(given)) throw unusable(ONE_HOST);
  // `pg` answers either of these by escaping the whole URL again, which spoils the escapes that it had.
  const connectionString = given.replace(/ |%(?![\da-f]{2})/gi, encodeURIComponent);
  // A URL for a Unix socket may have a user and no host.
  const url = URL.parse(connectionString) ?? URL.parse(connectionString.replace('@/', '@socket/'));
  if (url === null || !/^postgres(ql)?:\/\//.test(given) || hasLoosePassword(url)) {
    throw new ReflexError(
      'STORE_FAILED',
      'The store URL is malformed. Write it as postgres://user:password@host:5432/database, and percent-encode any / ? # @ or % in the password.',
    );
  }
  try {
    const config = configOf(connectionString, url);
    return { config, label: `${config.host}:${config.port}/${config.database}` };
  } catch (error) {
    throw unusable(messageOf(error));
  }
}

function unusable(reason: string): ReflexError {
  return new ReflexError('STORE_FAILED', `Cannot use the store URL: ${reason}.`);
}

function configOf(connectionString: string, url: URL): Address['config'] {
  const parameters = parametersOf(url);
  const { dbname, channel_binding: binding = 'disable', connect_timeout: seconds = CONNECT_SECONDS } = parameters;
  const { query, optional } = tlsOf(parameters);
  const client = new pg.Client({
    connectionString: connectionString.replace(/\?.*/s, `?${query}`),
    fallback_application_name: 'reflexmq',
  });
  const { connectionParameters } = client as unknown as { connectionParameters: pg.ClientConfig };
  // `pg` finds out about these two as it connects, and then throws past its own error handling.
  if (!(client.port >= 1 && client.port <= 65_535)) throw new Error('its port, or PGPORT, must be from 1 to 65535');
  if (typeof connectionParameters.ssl === 'string')
    throw new Error('in place of "ssl", write sslmode=verify-full or sslmode=disable');
  if (client.host.includes(',')) throw new Error(ONE_HOST);
  if (binding === 'require' && !client.ssl)
    throw new Error('channel_binding=require needs TLS. Add sslmode=verify-full');
  const config = {
    ...connectionParameters,
    // The password is not enumerable there.
    password: client.password,
    // `pg` ignores these parameters, and leaves some escapes in the path.
    database: dbname || decodeURIComponent(url.pathname.slice(1)) || client.database,
    enableChannelBinding: Boolean(client.ssl) && binding !== 'disable',
    requireChannelBinding: binding === 'require',
    tlsIsOptional: optional,
    target: parameters.target_session_attrs,
    connectionTimeoutMillis: Number(seconds) * 1000,
    // With this, `pg` reads bytes as UTF-8.
    binary: false,
    types,
  };
  return config;
}

/** An unescaped password can parse as a port and a path, which messages would then show. */
function hasLoosePassword({ pathname, hash, searchParams }: URL): boolean {
  return [pathname, hash, ...searchParams.keys()].some((part) => part.includes('@'));
}
