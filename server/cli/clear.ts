import type { Service } from '../../sdk/index.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { clientFlags, withService } from './client.js';
import { defineCommand, UsageError, type Values } from './command.js';
import { given, pairsFlag } from './flags.js';
import { filterFlags, matchOf } from './input.js';
import { show, withProgress } from './output.js';
import { counted } from './words.js';

const choiceFlags = {
  ...filterFlags,
  header: ['NAME=VALUE...', 'only those with this header'],
  room: ['ROOM', 'with --position: remove one message from the history of this room'],
  position: ['POSITION', 'which one, as reflexmq rooms ROOM shows it'],
} as const;

/** `none` is the error for finding nothing, where one message is meant. */
interface Choice {
  clear(service: Service): Promise<number | boolean>;
  none?: string;
}

function choiceOf(flags: Values<typeof choiceFlags>, id: string | undefined): Choice {
  const { room, position } = flags;
  const filter = given({ ...matchOf(flags), headers: pairsFlag('header', flags.header) });
  const hasFilter = Object.keys(filter).length > 0;
  if (room !== undefined || position !== undefined) {
    if (room === undefined || position === undefined || id !== undefined || hasFilter)
      throw new UsageError('to remove a message of a room, give --room and --position, and no ID or filter');
    return {
      clear: (service) => service.clear({ room, position }),
      none: `"${room}" keeps no message at ${position}.`,
    };
  }
  if (id !== undefined) {
    if (hasFilter) throw new UsageError('give an ID or a filter, not both');
    const none = `"${id}" does not wait. To stop one that runs, use reflexmq cancel.`;
    return { clear: (service) => service.clear(id), none };
  }
  const { to } = filter;
  if (!to) throw new UsageError("give an ID, or a filter with --to. To clear all, use --to '*'.");
  return { clear: (service) => service.clear({ ...filter, to }) };
}

export const clear = defineCommand({
  summary: 'Withdraw waiting messages by id or by filter, or remove one from a room',
  operands: '[ID]',
  notes: ["A filter needs --to, and --to '*' means all. Messages that are running go on."],
  flags: { ...choiceFlags, ...clientFlags },
  example: 'reflexmq clear --to email --header campaign=spring',

  async run(flags, [id]) {
    const choice = choiceOf(flags, id);
    await withService(flags, async (service) => {
      const count = Number(await withProgress('Waiting for the store', choice.clear(service)));
      if (count === 0 && choice.none !== undefined) throw new ReflexError('NOT_FOUND', choice.none);
      await show(flags, { count }, () => `Cleared ${counted(count, 'message')}.`);
    });
  },
});
