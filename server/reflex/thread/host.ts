import { type ChildProcess, fork } from 'node:child_process';
import { type Answer, type Call, errorIn, type FromHost, type Settings, type ToHost } from './protocol.js';

/** It would override `memoryMb`. */
const HEAP_FLAG = /--max[-_]old[-_]space[-_]size=\d+/g;

/**
 * A child process that holds the threads of one module. They are not the server's own, because Node ends the whole
 * process when a thread passes its memory limit in one large step, as a growing `Map` does.
 */
export class ThreadHost {
  /** Resolves once the process has ended. */
  readonly ended: Promise<void>;
  isAlive = true;
  readonly #child: ChildProcess;
  readonly #running = new Map<number, { resolve(answer: Answer): void; reject(error: Error): void }>();
  #lastId = 0;

  constructor(settings: Settings, onStray: (error: unknown) => void) {
    const child = (this.#child = fork(new URL('host-main.js', import.meta.url), {
      execArgv: [],
      env: { ...process.env, NODE_OPTIONS: process.env.NODE_OPTIONS?.replace(HEAP_FLAG, '') },
      serialization: 'advanced',
      stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
    }));
    child.on('message', (message: FromHost) => {
      if ('stray' in message) return onStray(errorIn(message.stray));
      this.#running.get(message.id)?.resolve(message.answer);
      this.#running.delete(message.id);
    });
    this.ended = new Promise<string>((resolve) => {
      child.on('error', ({ message }) => resolve(`could not be started: ${message}`));
      child.on('exit', (code, signal) => resolve(endingOf(signal ?? code, settings)));
    }).then((how) => this.#failAll(new Error(`the threads of ${settings.script.entry} ${how}`)));
    this.#send(settings);
  }

  /** If `signal` aborts first, the call's thread is ended and replaced. */
  run(call: Call, signal?: AbortSignal): Promise<Answer> {
    const id = ++this.#lastId;
    signal?.addEventListener('abort', () => this.#send({ id }));
    this.#send({ id, call });
    return new Promise((resolve, reject) => this.#running.set(id, { resolve, reject }));
  }

  end(reason: Error): Promise<void> {
    this.#failAll(reason);
    this.#child.kill('SIGKILL');
    return this.ended;
  }

  #send(message: Settings | ToHost): void {
    // A message can fail only with the process, whose end fails the call.
    if (this.#child.connected) this.#child.send(message, () => {});
  }

  #failAll(reason: Error): void {
    this.isAlive = false;
    for (const call of this.#running.values()) call.reject(reason);
    this.#running.clear();
  }
}

function endingOf(status: string | number | null, { memoryMb }: Settings): string {
  const likely = status === 'SIGABRT' ? `. Most likely one ran out of memory, with a memoryMb of ${memoryMb}` : '';
  return `ended with ${status}${likely}`;
}
