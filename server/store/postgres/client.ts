import pg from 'pg';

export interface ClientConfig extends pg.ClientConfig {
  /** `channel_binding=require`. */
  requireChannelBinding?: boolean;
  /** `sslmode=prefer`. */
  tlsIsOptional?: boolean;
  /** `target_session_attrs`. */
  target?: string;
}

const UNBOUND = 'it does not authenticate with channel binding, which channel_binding=require in the URL demands';

const SESSION = `select pg_is_in_recovery() as standby, current_setting('transaction_read_only') = 'on' as "readOnly"`;

/** Connects only to a server that meets the URL's demands, which `pg` does not check. */
export class CheckedClient extends pg.Client {
  readonly #config: ClientConfig;
  #bound = false;

  constructor(config: ClientConfig = {}) {
    super(config);
    this.#config = config;
    // A broken connection also fails its statement, if it has one.
    this.on('error', () => {});
    if (config.requireChannelBinding) this.#demandBinding();
    if (config.tlsIsOptional) this.connection.once('connect', () => this.#acceptNoTls());
  }

  override connect(): Promise<pg.Client>;
  override connect(callback: (error: never, client: pg.Client) => void): void;
  override connect(callback?: (error: never, client: pg.Client) => void): Promise<pg.Client> | void {
    const connecting = this.#connect();
    if (callback === undefined) return connecting;
    connecting.then(
      () => callback(null as never, this),
      (error: unknown) => callback(error as never, this),
    );
  }

  async #connect(): Promise<pg.Client> {
    const { requireChannelBinding, target = 'any' } = this.#config;
    try {
      await super.connect();
      if (requireChannelBinding && !this.#bound) throw new Error(UNBOUND);
      if (target !== 'any') await this.#checkSession(target);
      return this;
    } catch (error) {
      this.connection.stream.destroy();
      throw error;
    }
  }

  /** `pg` gives up when a server says that it has no TLS. The protocol lets the login go on, on the same socket. */
  #acceptNoTls(): void {
    const connection = this.connection as pg.Connection & { attachListeners(stream: unknown): void };
    const { stream } = connection;
    const [startTls] = stream.listeners('data') as ((answer: Buffer) => void)[];
    stream.removeAllListeners('data').once('data', (answer: Buffer) => {
      if (answer.toString() !== 'N') return startTls!(answer);
      connection.attachListeners(stream);
      connection.emit('sslconnect');
    });
  }

  /** These listeners come before those of `pg`, so a server that does not bind gets nothing of the password. */
  #demandBinding(): void {
    const { connection } = this;
    const refuse = () => void connection.stream.destroy(new Error(UNBOUND));
    connection.on('authenticationCleartextPassword', refuse).on('authenticationMD5Password', refuse);
    connection.on('authenticationSASL', ({ mechanisms }: { mechanisms: string[] }) => {
      if (!mechanisms.includes('SCRAM-SHA-256-PLUS')) refuse();
    });
    // `pg` fails the connection if the proof in this message is wrong.
    connection.on('authenticationSASLFinal', () => (this.#bound = !connection.stream.destroyed));
  }

  async #checkSession(target: string): Promise<void> {
    const { standby, readOnly } = (await this.query<{ standby: boolean; readOnly: boolean }>(SESSION)).rows[0]!;
    if (target === 'primary' ? standby : readOnly)
      throw new Error(`it is ${standby ? 'a standby' : 'read-only'}, and the URL has target_session_attrs=${target}`);
  }
}
