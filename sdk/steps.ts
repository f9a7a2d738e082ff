import type { Client } from './client.js';
import type { Delivery, StepRunner } from './inbox/delivery.js';
import { invalid } from './options.js';
import { ReflexError } from './protocol/errors.js';
import { fieldsOf } from './protocol/profile.js';
import type { Sent, StepTicket } from './protocol/types.js';
import { awaitEnd } from './results.js';

const RETRY_MS = 100;

/** The `step` of one run of a handler. It stops waiting when that run is aborted, and leaves the steps to the server. */
export function stepRunner(client: Client, parent: Delivery): StepRunner {
  const { signal } = parent;
  const aborted = new Promise<never>((_, reject) => {
    if (signal.aborted) reject(signal.reason as Error);
    signal.addEventListener('abort', () => reject(signal.reason as Error));
  });
  aborted.catch(() => {});
  let ticket: Promise<StepTicket> | undefined;

  const run: StepRunner = async (name, to, event, body, { onProgress, ...options } = {}) => {
    const own = client.declaration.name;
    if (event === parent.route.heading.event && own !== undefined && fieldsOf(to).name === own)
      throw invalid(`the step "${name}" goes to its parent's own service and event, where it could wait for ever`);
    const step = { ...(await (ticket ??= fetchTicket(parent))), name };
    signal.throwIfAborted();
    const { id } = (await client.outbox.send('submit', to, event, body, { ...options, step })) as Sent;
    const { error, reply } = await awaitEnd(client, id, { signal, onProgress }, step.key);
    if (error === undefined) return reply;
    const message = `the step "${name}" has failed: ${error.message}`;
    throw ReflexError.from({ ...error, message, retryable: false, expose: undefined });
  };
  return (...args) => {
    const result = Promise.race([run(...args), aborted]);
    // A handler that has ended at one step's failure may never await the others.
    result.catch(() => {});
    return result;
  };
}

/** After a broken link, the message is known again only once it has been delivered again. */
async function fetchTicket(parent: Delivery): Promise<StepTicket> {
  for (;;) {
    parent.signal.throwIfAborted();
    const { tag, route } = parent.current;
    const ticket = await route.channel.session.call('stepTicket', { tag }).catch((error: ReflexError) => {
      if (route.channel.open && !error.retryable) throw error;
    });
    if (ticket) return ticket;
    if (parent.release === undefined) throw invalid('step() was called after its handler had ended');
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}
