import { MAX_TIMER_MS } from '../../sdk/base/time.js';
import type { SendOptions, Sent } from '../../sdk/index.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { clientFlags, withService } from './client.js';
import { defineCommand, UsageError, type Values } from './command.js';
import { choiceFlag, durationFlag, given, integerFlag, pairsFlag } from './flags.js';
import { BODY_NOTE, bodyFlags, profileOf, readBody } from './input.js';
import { indentedJson, jsonLine, note, show, withProgress } from './output.js';
import { counted } from './words.js';

const TIMEOUT_MS = 30_000;

const BODY_NOTES = [`TO is a service's name, or a profile in JSON such as '{"type":"screen"}'.`, BODY_NOTE];

const onProgress = (value: unknown) => void note(`progress: ${jsonLine(value)}`);

const messageFlags = {
  ...bodyFlags,
  header: ['NAME=VALUE...', 'a header'],
  delivery: ['MODE', 'transient, guaranteed, or persistent to wait for a service that is not there yet'],
  priority: ['N', '0 to 9, higher first'],
  ttl: ['TIME', 'do not start it later than this'],
  delay: ['TIME', 'do not deliver it sooner than this'],
  'idempotency-key': ['KEY', "a second message with this key gets the first one's outcome"],
  'order-key': ['KEY', 'messages with this key run one at a time'],
  sticky: ['KEY', 'messages with this key go to the same instance'],
  as: ['NAME', 'send under this service name'],
  timeout: ['TIME', 'give up after this long, and withdraw it if it still waits (default 30s)'],
} as const;

function optionsOf(flags: Values<typeof messageFlags>): Omit<SendOptions, 'copies' | 'until'> {
  return given({
    headers: pairsFlag('header', flags.header),
    delivery: choiceFlag('delivery', flags.delivery, ['transient', 'guaranteed', 'persistent']),
    priority: integerFlag('priority', flags.priority),
    ttlMs: durationFlag('ttl', flags.ttl),
    delayMs: durationFlag('delay', flags.delay),
    idempotencyKey: flags['idempotency-key'],
    orderKey: flags['order-key'],
    sticky: flags.sticky,
    onProgress,
  });
}

/** The SDK sends again for as long as it lives, which a command must not. */
async function sendWithin<T>(timeoutMs: number, stop: AbortSignal, call: (signal: AbortSignal) => Promise<T>) {
  const late = AbortSignal.timeout(Math.min(timeoutMs, MAX_TIMER_MS));
  try {
    return await withProgress('Sending', call(AbortSignal.any([stop, late])));
  } catch (error) {
    if (!late.aborted) throw error;
    const problem = `the send did not end within ${timeoutMs} ms, and may have been delivered. To wait longer, give --timeout.`;
    throw new ReflexError('TIMEOUT', problem, { outcome: 'unknown' });
  }
}

/** Only the id goes to standard output, for `ID=$(reflexmq send …)`. */
async function showSent(flags: { json?: boolean }, sent: Sent): Promise<void> {
  await show(flags, sent, () => sent.id);
  if (flags.json || sent.copies === undefined) return;
  const lost = sent.overflowed ? `, and ${sent.overflowed} more that met a full mailbox` : '';
  await note(counted(sent.copies, 'copy', 'copies') + lost);
}

export const send = defineCommand({
  summary: 'Send a message, and print its id',
  operands: 'TO EVENT [BODY]',
  notes: BODY_NOTES,
  flags: {
    broadcast: ['', 'a copy for each service that matches'],
    copies: ['N', 'a copy for each of this many services'],
    until: ['STAGE', 'wait until it is accepted (the default), delivered or processed'],
    ...messageFlags,
    ...clientFlags,
  },
  example: `reflexmq send billing charge '{"amount":5}' --priority 7`,

  async run(flags, [to, event, operand]) {
    if (flags.broadcast && flags.copies !== undefined) throw new UsageError('give --broadcast or --copies, not both');
    const options = given({
      ...optionsOf(flags),
      copies: integerFlag('copies', flags.copies, 1),
      until: choiceFlag('until', flags.until, ['accepted', 'delivered', 'processed']),
    });
    const timeoutMs = durationFlag('timeout', flags.timeout) ?? TIMEOUT_MS;
    const message = [profileOf(to!), event!, await readBody(operand, flags)] as const;
    const verb = flags.broadcast ? 'broadcast' : 'send';
    await withService(
      flags,
      async (service, stop) =>
        showSent(
          flags,
          await sendWithin(timeoutMs, stop, (signal) => service[verb](...message, { ...options, signal })),
        ),
      { name: flags.as },
    );
  },
});

export const publish = defineCommand({
  summary: 'Publish a message in a room, and print its position',
  operands: 'ROOM EVENT [BODY]',
  notes: [BODY_NOTE, 'A transient message has no position, so nothing is printed.'],
  flags: {
    ...bodyFlags,
    header: messageFlags.header,
    delivery: ['MODE', 'guaranteed (the default), or transient for a message that is not kept'],
    'idempotency-key': messageFlags['idempotency-key'],
    as: ['NAME', 'publish under this service name'],
    timeout: ['TIME', 'give up after this long (default 30s)'],
    ...clientFlags,
  },
  example: `reflexmq publish chat/lobby say '{"text":"hello"}'`,

  async run(flags, [room, event, operand]) {
    const options = given({
      headers: pairsFlag('header', flags.header),
      delivery: choiceFlag('delivery', flags.delivery, ['guaranteed', 'transient']),
      idempotencyKey: flags['idempotency-key'],
    });
    const timeoutMs = durationFlag('timeout', flags.timeout) ?? TIMEOUT_MS;
    const body = await readBody(operand, flags);
    await withService(
      flags,
      async (service, stop) => {
        const call = (signal: AbortSignal) => service.publish(room!, event!, body, { ...options, signal });
        const published = await sendWithin(timeoutMs, stop, call);
        await show(flags, published, () => published.position ?? []);
      },
      { name: flags.as },
    );
  },
});

const printReply = (flags: { json?: boolean }, reply: unknown) =>
  show(flags, reply, () => (process.stdout.isTTY ? indentedJson(reply) : jsonLine(reply)));

export const request = defineCommand({
  summary: 'Send a request, and print the reply as JSON',
  operands: 'TO EVENT [BODY]',
  notes: [...BODY_NOTES, "The handler's progress goes to standard error."],
  flags: {
    'no-wait': ['', 'submit it as a job, and print the id for reflexmq result'],
    keep: ['TIME', 'with --no-wait: how long its result is kept'],
    ...messageFlags,
    ...clientFlags,
  },
  example: `reflexmq request clock now '{}'`,

  async run(flags, [to, event, operand]) {
    const keepMs = durationFlag('keep', flags.keep);
    if (keepMs !== undefined && !flags['no-wait']) throw new UsageError('--keep needs --no-wait');
    const options = given({ ...optionsOf(flags), keepMs });
    const timeoutMs = durationFlag('timeout', flags.timeout) ?? TIMEOUT_MS;
    const message = [profileOf(to!), event!, await readBody(operand, flags)] as const;
    await withService(
      flags,
      async (service, stop) => {
        const submit = (signal: AbortSignal) => service.submit(...message, { ...options, signal });
        if (flags['no-wait']) return showSent(flags, await sendWithin(timeoutMs, stop, submit));
        const reply = service.request(...message, { ...options, timeoutMs, signal: stop });
        return printReply(flags, await withProgress('Waiting for the reply', reply));
      },
      { name: flags.as },
    );
  },
});

export const result = defineCommand({
  summary: 'Wait for a submitted job, and print its reply as JSON',
  operands: 'ID',
  notes: ['The job goes on if the wait is given up. Its progress goes to standard error.'],
  flags: { timeout: ['TIME', 'give up after this long (default: never)'], ...clientFlags },
  example: 'reflexmq result "$(reflexmq request reports build null --no-wait)"',

  async run(flags, [id]) {
    const timeoutMs = durationFlag('timeout', flags.timeout);
    await withService(flags, async (service, signal) => {
      const reply = service.result(id!, { timeoutMs, signal, onProgress });
      await printReply(flags, await withProgress('Waiting for the job', reply));
    });
  },
});
