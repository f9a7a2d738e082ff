import { appendFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import {
  type Context,
  type DeclaredService,
  defineReflex,
  type Envelope,
  type Hooks,
  type Metrics,
  type Peer,
} from 'reflexmq/reflex';

const MAX_UNWRITTEN_CHARACTERS = 8 * 1024 * 1024;
const OWNER_ONLY = { mode: 0o600 };

type Log = Context<unknown>['log'];

/** Appends JSON lines. Each batch opens the file anew, so it follows a rotation and outlasts a full disk. */
class AuditFile {
  /** Resolves once every record so far is written or dropped. */
  written = Promise.resolve();
  #lines: string[] = [];
  #characters = 0;
  #dropped = 0;
  #failing = false;

  constructor(
    readonly path: string,
    readonly log: Log,
    readonly metrics: Metrics,
  ) {}

  /** Rejects if the file cannot be written. */
  static async open(path: string, log: Log, metrics: Metrics): Promise<AuditFile> {
    await appendFile(path, '', OWNER_ONLY);
    return new AuditFile(path, log, metrics);
  }

  write(record: object): void {
    if (this.#characters > MAX_UNWRITTEN_CHARACTERS) return this.#drop(1);
    const line = `${JSON.stringify(record)}\n`;
    this.#characters += line.length;
    if (this.#lines.push(line) === 1) this.written = this.written.then(() => this.#flush());
  }

  async #flush(): Promise<void> {
    const lines = this.#lines.splice(0);
    const count = this.#dropped;
    const gap = count === 0 ? '' : `${JSON.stringify({ time: new Date(), audit: 'dropped', count })}\n`;
    this.#characters = 0;
    try {
      await appendFile(this.path, gap + lines.join(''), OWNER_ONLY);
      this.#dropped -= count;
      this.#failing = false;
    } catch (error) {
      this.#drop(lines.length);
      if (!this.#failing) this.log.error({ reason: (error as Error).message }, 'the audit file cannot be written');
      this.#failing = true;
    }
  }

  #drop(count: number): void {
    this.#dropped += count;
    this.metrics.count('dropped', count);
  }
}

// Each names its fields one by one, so that no token, header or body slips in.
const ofPeer = ({ address, user, namespace }: Peer) => ({ address, user, namespace });
const ofService = ({ id, name, user, machine, namespace, events = {} }: DeclaredService) => ({
  id,
  name,
  user,
  machine,
  namespace,
  events: Object.keys(events),
});
const ofMessage = ({ id, event, to, from, delivery, namespace }: Envelope) => ({
  id,
  event,
  to,
  from,
  delivery,
  namespace,
});

/** JSON would spell bytes out as an object with a key for each. */
function printable(value: unknown): unknown {
  if (value instanceof Uint8Array) return { $bytes: Buffer.from(value).toString('base64') };
  if (typeof value !== 'object' || value === null) return value;
  if (Array.isArray(value)) return value.map(printable);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, printable(item)]));
}

export default defineReflex({
  options: {
    type: 'object',
    properties: {
      file: { type: 'string', minLength: 1 },
      messages: { type: 'boolean', default: false },
      bodies: { type: 'boolean', default: false },
    },
  },
  async setup({ options, log, metrics, server }) {
    const path = options.file && resolve(server.configFolder, options.file);
    const file = path ? await AuditFile.open(path, log, metrics) : undefined;
    const record = (audit: string, fields: object) =>
      file === undefined ? log.info({ audit, ...fields }, audit) : file.write({ time: new Date(), audit, ...fields });

    const messageHooks: Hooks = {
      onAccept: (message) =>
        record('accepted', { message: ofMessage(message), body: options.bodies ? printable(message.body) : undefined }),
      onSettle: (message, settlement) => record('settled', { message: ofMessage(message), ...settlement }),
    };
    return {
      onJoin: (service, peer) => record('registered', { service: ofService(service), peer: ofPeer(peer) }),
      onDisconnect: (service, { code, message }) =>
        record('disconnected', { service: ofService(service), code, reason: message }),
      onRefuse: ({ operation, reason, peer, message }) =>
        record('refused', {
          operation,
          code: reason.code,
          reason: reason.message,
          peer: ofPeer(peer),
          message: message && ofMessage(message),
        }),
      ...(options.messages || options.bodies ? messageHooks : {}),
      dispose: () => file?.written,
    };
  },
});
