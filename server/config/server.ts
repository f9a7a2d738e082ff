import { stat } from 'node:fs/promises';
import { isIP, isIPv6 } from 'node:net';
import { resolve } from 'node:path';
import { checker } from './check.js';
import { readDocument } from './document.js';
import { leastFrameBytes } from './limits.js';
import { fitLimits } from './machine-limits.js';
import { settlePools } from './pools.js';
import { invalid, type Locate, refuser } from './problems.js';
import { serverSchema } from './schemas.js';
import type { ServerConfig, ServerSettings } from './types.js';
import { settleWeb } from './web.js';

const check = checker<Omit<ServerConfig, 'data'> & { data?: string; $schema?: string }>(serverSchema);

/** Reads `folder`/server.json, if both are there. `overrides` win over it. */
export async function readServerConfig(folder: string | undefined, overrides: ServerSettings): Promise<ServerConfig> {
  const inSettings = () => 'server settings';
  const saved = folder === undefined ? settle({}, '.', inSettings) : await readSaved(resolve(folder));
  // Checked alone first, because merging would hide a `limits` that is no object.
  check(overrides, inSettings);
  const limits = { ...saved.limits, ...defined(overrides.limits ?? {}) };
  const cluster = { ...saved.cluster, ...defined(overrides.cluster ?? {}) };
  const hosts = [...(overrides.hosts ?? saved.hosts), ...(cluster.url === undefined ? [] : [cluster.url])];
  const config = settle({ ...saved, ...defined(overrides), limits, cluster, hosts }, '.', inSettings);
  return { ...config, limits: fitLimits(config.limits, config.store !== undefined) };
}

async function readSaved(folder: string): Promise<ServerConfig> {
  const stats = await stat(folder).catch(() => undefined);
  if (!stats?.isDirectory()) {
    throw invalid(folder, 'there is no such folder. Name the one that holds server.json, or run "reflexmq init".');
  }
  const { value, locate } = await readDocument(resolve(folder, 'server.json'));
  return settle(value, folder, locate);
}

function settle(settings: unknown, base: string, locate: Locate): ServerConfig {
  const { $schema: _, data, ...config } = check(settings, locate);
  const refuse = refuser(locate);
  if (config.store !== undefined && !isDatabaseUrl(config.store))
    refuse(['store'], 'must be a URL with no space around it. In a password, write / as %2F, # as %23 and ? as %3F.');
  const least = leastFrameBytes(config.limits);
  if ((config.limits.frameBytes ?? least) < least)
    refuse(
      ['limits', 'frameBytes'],
      `must be at least ${least}, which is bodyBytes, declarationBytes and 1 MiB together.`,
    );
  const web = settleWeb(config, base, refuse);
  return {
    ...config,
    ...web,
    ...settlePools({ ...config, ...web }, base, refuse),
    data: data === undefined ? resolve('data') : resolve(base, data),
    host:
      addressOf(config.host) ?? refuse(['host'], 'must be an address or name with no scheme or port, such as 0.0.0.0.'),
    origins: config.origins.map(
      (text, index) =>
        originOf(text) ??
        refuse(['origins', index], 'must be an origin with no wildcard, such as https://app.example.com.'),
    ),
    hosts: config.hosts.map(
      (text, index) =>
        hostNameOf(text) ?? refuse(['hosts', index], 'must be a host name with no wildcard, such as mq.example.com.'),
    ),
  };
}

function defined(object: object): object {
  return Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined));
}

/** An unescaped character in a password either spoils the URL or moves the rest of it to where errors would quote it. */
function isDatabaseUrl(text: string): boolean {
  // PostgreSQL's own form for a Unix socket has no host.
  const url = URL.parse(text.replace('@/', '@localhost/'));
  return url !== null && text === text.trim() && !/@/.test(url.pathname + url.hash + url.search.split('=')[0]);
}

function addressOf(text: string): string | undefined {
  const address = text.trim().replace(/^\[(.*)\]$/, '$1');
  return isIP(address) || /^[\w.-]+$/.test(address) ? address : undefined;
}

function urlOf(text: string): URL | undefined {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  // A wildcard parses, and would then silently match nothing.
  return url?.host && !url.host.includes('*') ? url : undefined;
}

function originOf(text: string): string | undefined {
  const url = urlOf(text);
  // Not `url.origin`, which is "null" for the schemes of browser extensions and app shells.
  return url && `${url.protocol}//${url.host}`;
}

function hostNameOf(text: string): string | undefined {
  const name = text.trim();
  return urlOf(name.includes('://') ? name : `http://${isIPv6(name) ? `[${name}]` : name}`)?.hostname.toLowerCase();
}
