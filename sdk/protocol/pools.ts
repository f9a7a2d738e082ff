/** A TCP or TLS endpoint that a worker is to open. The server only describes it. */
export interface LinkInfo {
  protocol: 'tcp' | 'tls';
  mode: 'listen' | 'call';
  localAddress?: string;
  localPort?: number;
  remoteAddress?: string;
  remotePort?: number;
  params: Record<string, unknown>;
}

/** What a worker of a pool learns of itself. */
export interface WorkerInfo {
  id: string;
  pool: string;
  params: Record<string, unknown>;
  links: Record<string, LinkInfo>;
  /** The least severe of its lines that reach the server's log. */
  logLevel: string;
}

export interface InstanceInfo {
  id: string;
  /** `away`: it has lost its connection. `retiring`: it finishes its sessions and handlers. */
  state: 'starting' | 'ready' | 'away' | 'retiring' | 'stopping';
  /** Of the pool's command, on the server's machine. A worker that joined by itself has none. */
  pid?: number;
  machine?: string;
  /** In milliseconds since 1970. */
  startedAt: number;
  running: number;
  sessions: number;
}

export interface PoolInfo {
  id: string;
  description?: string;
  service: string;
  autoStart: boolean;
  minInstances: number;
  maxInstances: number;
  events: string[];
  paused: boolean;
  waiting: number;
  instances: InstanceInfo[];
  /** How many workers have failed since the server started, and the last to do so. */
  failures: number;
  lastFailure?: { worker: string; reason: string; at: number };
  /** While it backs off: how long until it may start another worker. */
  backoffMs?: number;
}

/** The first line of a started worker's standard input, as JSON. */
export interface WorkerBootstrap {
  url: string;
  identity: string;
  secret: string;
}
