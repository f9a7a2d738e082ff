import { clientFlags, withService } from './client.js';
import { defineCommand } from './command.js';
import { given, integerFlag } from './flags.js';
import { profileOf } from './input.js';
import { note, show } from './output.js';
import { table } from './table.js';
import { duration, profileText, receiversText } from './words.js';

export const queues = defineCommand({
  summary: 'List the mail that waits or runs, the largest queue first',
  operands: '[TO]',
  notes: ['TO is how the mail was addressed: a name, in which * stands for any text, or JSON.'],
  flags: {
    event: ['EVENT', 'only those of this event'],
    limit: ['N', 'at most this many (default 100)'],
    ...clientFlags,
  },
  example: 'reflexmq queues billing',

  async run(flags, [to]) {
    const params = given({ to: to && profileOf(to), event: flags.event, limit: integerFlag('limit', flags.limit, 1) });
    await withService(flags, async (client) => {
      const { queues: all, total } = await client.admin('queues', params);
      await show(flags, all, () =>
        table(all, 'No mail waits.', {
          TO: (queue) => (queue.service === undefined ? profileText(queue.to) : `${queue.service} (${queue.to.id})`),
          EVENT: ({ event }) => event,
          WAITING: ({ waiting }) => waiting,
          RUNNING: ({ running }) => running,
          DELAYED: ({ delayed }) => delayed,
          OLDEST: ({ oldestMs }) => (oldestMs === undefined ? undefined : duration(oldestMs)),
          RECEIVERS: receiversText,
        }),
      );
      if (total > all.length) await note(`These are ${all.length} of ${total}. To see more, raise --limit.`);
    });
  },
});
