// The entry point of the process that holds the threads of one module. It runs none of the reflex's code itself.
import { Piscina } from 'piscina';
import { type Answer, type Call, type FromHost, type Settings, thrown, type Thrown, type ToHost } from './protocol.js';

// A signal to the whole process group is for the server, whose last messages may still need these threads.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => {});
// `exit` would wait for a thread that is in a blocking call.
const end = () => process.kill(process.pid, 'SIGKILL');
process.on('disconnect', end);
if (!process.connected) end();

const tell = (message: FromHost) => process.send!(message, (error: Error | null) => error && end());

function serve({ script, threads, memoryMb }: Settings): void {
  const piscina = new Piscina<Call, Answer>({
    filename: new URL('worker.js', import.meta.url).href,
    workerData: script,
    minThreads: threads,
    maxThreads: threads,
    resourceLimits: { maxOldGenerationSizeMb: memoryMb },
    // Otherwise an idle thread blocks, and its timers and sockets with it.
    atomics: 'disabled',
    recordTiming: false,
  });
  const explained = (error: NodeJS.ErrnoException) =>
    thrown(
      error.code === 'ERR_WORKER_OUT_OF_MEMORY'
        ? new Error(`a thread of ${script.entry} ran out of memory, with a memoryMb of ${memoryMb}`)
        : error,
    );
  piscina.on('error', (error: Error) => tell({ stray: explained(error) }));
  piscina.on('message', (stray: Thrown) => tell({ stray }));

  const running = new Map<number, AbortController>();
  const run = async (id: number, call: Call) => {
    const stop = new AbortController();
    running.set(id, stop);
    const answer = await piscina.run(call, { signal: stop.signal }).catch(explained);
    running.delete(id);
    tell({ id, answer });
  };
  process.on('message', ({ id, call }: ToHost) => (call ? void run(id, call) : running.get(id)?.abort()));
}

process.once('message', serve);
