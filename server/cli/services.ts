import type { ServiceInfo } from '../../sdk/index.js';
import { clientFlags, withService } from './client.js';
import { type Command, defineCommand } from './command.js';
import { profileOf } from './input.js';
import { show } from './output.js';
import { table } from './table.js';
import { nameOf, profileText } from './words.js';

function stateOf({ connected, paused, standby, status }: ServiceInfo): string {
  if (paused) return 'paused';
  if (standby) return 'standby';
  return connected ? status : 'warm';
}

const total = ({ events }: ServiceInfo, count: 'waiting' | 'running') =>
  Object.values(events).reduce((sum, event) => sum + event[count], 0);

export const services = defineCommand({
  summary: 'List the services and their events',
  operands: '[PROFILE]',
  notes: ['PROFILE is a name, in which * stands for any text, or JSON. With --json, the schemas are given too.'],
  flags: clientFlags,
  example: `reflexmq services 'bill*'`,

  async run(flags, [profile]) {
    const match = profile === undefined ? {} : profileOf(profile);
    await withService(flags, async (service) => {
      const others = (await service.services(match)).filter(({ id }) => id !== service.id);
      others.sort((a, b) => nameOf(a).localeCompare(nameOf(b)));
      await show(flags, others, () =>
        table(others, 'No services.', {
          NAME: ({ name }) => name,
          ID: ({ id }) => id,
          STATE: stateOf,
          USER: ({ user }) => user,
          MACHINE: ({ machine }) => machine,
          WAITING: (one) => total(one, 'waiting'),
          RUNNING: (one) => total(one, 'running'),
          EVENTS: ({ events }) => Object.keys(events).join(', ') || undefined,
        }),
      );
    });
  },
});

function pausing(verb: 'pause' | 'resume', summary: string): Command {
  return defineCommand({
    summary,
    operands: 'PROFILE',
    notes: ['PROFILE is a name, in which * stands for any text, or JSON. It prints all that is paused afterwards.'],
    flags: clientFlags,
    example: `reflexmq ${verb} billing`,

    async run(flags, [profile]) {
      const match = profileOf(profile!);
      await withService(flags, async (service) => {
        const paused = await service[verb](match);
        await show(flags, { paused }, () => table(paused, 'Nothing is paused.', { PAUSED: profileText }));
      });
    },
  });
}

export const pause = pausing('pause', 'Give matching services nothing, and let their mail wait');
export const resume = pausing('resume', 'Lift a pause');
