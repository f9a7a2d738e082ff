import { messageOf, ReflexError } from './errors.js';

export interface ServerEntry {
  url: string;
  name?: string;
  role?: number;
}

const invalid = (message: string) => new ReflexError('INVALID_CONFIG', message);

/** Gives a ws: or wss: URL. Errors do not quote the text, which may hold a password. */
export function normalizeServerUrl(text: string): string {
  const given = text.trim();
  const bare = /^(\[.+\]|[^:/]+)(:\d+)?(\/(?!\/).*)?$/.exec(given);
  let url: URL | undefined;
  try {
    url = new URL(bare ? `ws://${bare[1]}${bare[2] ?? ':7600'}${bare[3] ?? ''}` : given.replace(/^http/i, 'ws'));
  } catch {
    // Refused below.
  }
  if (url?.username || url?.password) throw invalid('a server URL must not hold credentials. Pass a token.');
  // URL lets commas and quotes into a host, and reads a lone number as an IPv4 address.
  if (!url || !/^wss?:\/\/[\w.:[\]-]+\/[^#]*$/.test(url.href) || /^\d+$/.test(given)) {
    throw invalid('this is not a server URL. Write ws://host:port, wss://host or host:port, with IPv6 in [brackets].');
  }
  return url.pathname === '/' && !url.search ? url.origin : url.href;
}

/** A path as it is, and a URL without its credentials and query. For errors. */
export function withoutSecrets(location: string): string {
  if (!/^(http|ws)s?:/i.test(location)) return location;
  // In a URL of any other shape, there is no telling where a password ends.
  const parts = /^(\w+:\/\/)(?:[^/?#]*@)?((?:\[.*?\]|[^:/?#@]+)(?::\d+)?(?:\/[^?#@]*)?)(?:[?#]|$)/.exec(location);
  return parts ? parts[1]! + parts[2]! : '(a malformed URL)';
}

/** Parses a servers.lst. `source` names it in errors. */
export function parseServersList(text: string, source: string): ServerEntry[] {
  const entries = text.split(/\r\n?|\n/).flatMap((line, index) => {
    // \s covers a byte-order mark too.
    const fields = line.replace(/#.*/s, '').match(/\S+/g);
    try {
      return fields ? [entryOf(fields)] : [];
    } catch (error) {
      throw invalid(`${source}:${index + 1}: ${messageOf(error)}`);
    }
  });
  if (!entries.length) throw invalid(`${source}:1: no server is listed. Add one, such as "ws://127.0.0.1:7600".`);
  return entries;
}

function entryOf(fields: string[]): ServerEntry {
  if (/[\p{Cc}\ufffd]/u.test(fields.join(''))) throw invalid('this is not plain UTF-8 text. Save it as UTF-8.');
  const role = fields.length > 1 && /^[-+]?\d{1,15}$/.test(fields.at(-1)!) ? Number(fields.pop()) : undefined;
  const url = fields.pop()!;
  const name = fields.pop();
  if (fields.length || name?.match(/[:/]/) || /^[-+]?\d+([.,]\d+)?$/.test(url)) {
    throw invalid('a line is "name url role", for one server. A role is an integer.');
  }
  if (role !== undefined && role >= 80 && !/:(\/\/|\d+(\/|$))/.test(url.replace(/^\[.*\]/, '')))
    throw invalid(`${role} may be a port or a role. For a port, write host:${role}; for a role, host:7600 ${role}.`);
  return { url: normalizeServerUrl(url), ...(name && { name }), ...(role !== undefined && { role }) };
}
