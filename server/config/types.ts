import type { Limits } from './limits.js';
import type { EntryMatch, Match } from './match.js';
import type { PoolsConfig, PoolsSettings } from './pools.js';
import type { WebConfig, WebSettings } from './web.js';

export type LogLevel = 'debug' | 'info' | 'warn' | 'error' | 'silent';

/** server.json with every default filled in and every path absolute. */
export interface ServerConfig extends PoolsConfig, WebConfig {
  name: string;
  role: number;
  host: string;
  port: number;
  /** The folder of the embedded store. */
  data: string;
  /** The URL of a cluster's PostgreSQL database, in place of the embedded store. */
  store?: string;
  cluster: { url?: string; leaseMs: number; partitions: number };
  /** Lets peers that no reflex has authenticated connect from beyond this machine. */
  allowAnonymous: boolean;
  /** Browser origins that may connect, such as `https://app.example.com`. */
  origins: string[];
  /** Names under which the server may be reached. */
  hosts: string[];
  heartbeatMs: number;
  /** How long a shutdown waits for running handlers. */
  shutdownMs: number;
  /** The names, or patterns, of the services that have metrics of their own. */
  metricServices: string[];
  logLevel: LogLevel;
  limits: Limits;
  /** The requests whose bodies may go straight between a caller and a worker. */
  direct: Match[];
}

export type ServerSettings = Partial<Omit<ServerConfig, 'limits' | 'cluster' | keyof PoolsConfig | keyof WebConfig>> &
  PoolsSettings &
  WebSettings & { limits?: Partial<Limits>; cluster?: Partial<ServerConfig['cluster']> };

/** One entry of reflexes.json. */
export interface ReflexEntry {
  use: string;
  /** Unique in the list. Defaults to `use`. */
  name?: string;
  match?: EntryMatch;
  options?: Record<string, unknown>;
  roles?: number[];
  enabled?: boolean;
  /** Tries the reflex on live traffic: what it would do is counted, and nothing applies. */
  shadow?: boolean;
  timeoutMs?: number;
}

/** reflexes.json with its directory made absolute. */
export interface ReflexesConfig {
  /** False when there is no such file, which at a reload must not be taken for an empty list. */
  found: boolean;
  directory: string;
  reflexes: ReflexEntry[];
  /** `file:line` of a place in the file, such as `['reflexes', 0, 'options', 'word']`, or of its nearest parent. */
  locate(path: readonly (string | number)[]): string;
}
