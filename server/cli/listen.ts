import type { ConnectOptions, PulledMessage, Service } from '../../sdk/index.js';
import { withoutSecrets } from '../../sdk/protocol/servers-list.js';
import { timeOfDay } from '../base/readable.js';
import { clientFlags, ignoring, untilStopped } from './client.js';
import { defineCommand } from './command.js';
import { integerFlag, pairsFlag } from './flags.js';
import { parseJson } from './input.js';
import { jsonLine, note, show } from './output.js';
import { nameOf } from './words.js';

/** A pager may hold the output up for long, and that is no failed attempt. */
const PRINT_MS = 3_600_000;
const WAIT_MS = 60_000;

export const listen = defineCommand({
  summary: 'Become a service, and print and acknowledge its messages',
  operands: 'NAME EVENT...',
  notes: ['It takes its share of the mail for NAME. To watch without taking any, use reflexmq tail.'],
  flags: {
    count: ['N', 'stop after this many messages'],
    reply: ['JSON', 'the answer to each request'],
    key: ['KEY', 'an identity, whose mail waits between runs'],
    type: ['TYPE', "the service's type"],
    property: ['NAME=VALUE...', 'a property of the service'],
    ...clientFlags,
  },
  example: 'reflexmq listen billing charge refund --count 10 --json',

  async run(flags, [name, ...events]) {
    const count = integerFlag('count', flags.count, 1) ?? Infinity;
    const reply = flags.reply === undefined ? undefined : parseJson(flags.reply, '--reply', 'Put it in single quotes.');
    const declaration: ConnectOptions = {
      name,
      key: flags.key,
      type: flags.type,
      properties: pairsFlag('property', flags.property),
      // With no handler nothing is fetched ahead, so it never holds more than the message that it prints.
      events: Object.fromEntries(events.map((event) => [event, { timeoutMs: PRINT_MS }])),
    };
    const work = async (service: Service, signal: AbortSignal) => {
      await note(`Listening as ${name} on ${withoutSecrets(service.server.url)}. Ctrl-C stops.`);
      for (let printed = 0; printed < count;) {
        const message = await service.get({}, { timeoutMs: WAIT_MS }).catch(ignoring('DISCONNECTED'));
        if (signal.aborted) return;
        if (message === undefined) continue;
        await printMessage(flags, message);
        printed++;
        const confirmed = await message.ack(reply).then(() => true, ignoring('DISCONNECTED', 'TIMEOUT'));
        if (!confirmed)
          await note(`The acknowledgement of ${message.id} is not confirmed, so it may be delivered again.`);
      }
    };
    await untilStopped(flags, work, declaration);
  },
});

function printMessage(flags: { json?: boolean }, message: PulledMessage): Promise<void> {
  const { id, event, to, from, headers, attempt, body } = message;
  return show(flags, { id, event, to, from, headers, attempt, body }, () =>
    [timeOfDay(Date.now()), id, `from ${nameOf(from)}`, event, jsonLine(body)].join('  '),
  );
}
