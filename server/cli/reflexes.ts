import { clientFlags, withService } from './client.js';
import { defineCommand } from './command.js';
import { show } from './output.js';
import { table } from './table.js';
import { ago } from './words.js';

export const reflexes = defineCommand({
  summary: 'List the running reflexes in order, and say if the last reload failed',
  operands: '',
  notes: ['It exits with 1 while the reflexes on disk do not load.'],
  flags: clientFlags,
  example: 'reflexmq reflexes',

  run: (flags) =>
    withService(flags, async (service) => {
      const chain = await service.admin('reflexes', {});
      await show(flags, chain, () =>
        table(chain.reflexes, 'No reflexes.', {
          NAME: ({ name }) => name,
          VERSION: ({ version }) => version,
          CALLS: ({ calls }) => calls,
          REFUSALS: ({ refusals }) => refusals,
          FAILURES: ({ failures }) => failures,
          TIME: ({ timeMs }) => `${Math.round(timeMs)}ms`,
          HOOKS: ({ hooks }) => hooks.join(', ') || undefined,
          MATCH: ({ match }) => match && JSON.stringify(match),
        }),
      );
      const { loadError } = chain;
      if (loadError)
        throw new Error(`a reload failed ${ago(loadError.at)}, so the last good chain runs. ${loadError.message}`);
    }),
});
