import type { TracePage, TraceStep } from '../../sdk/index.js';
import { TRACE_IDLE_MS } from '../../sdk/protocol/admin.js';
import { withoutSecrets } from '../../sdk/protocol/servers-list.js';
import { timeOfDay } from '../base/readable.js';
import { clientFlags, ignoring, untilStopped } from './client.js';
import { defineCommand, UsageError } from './command.js';
import { integerFlag } from './flags.js';
import { filterFlags, matchOf } from './input.js';
import { jsonLine, note, print } from './output.js';
import { counted, nameOf, profileText, reasonText } from './words.js';

const WAIT_MS = 5000;

const isArrival = ({ is }: TraceStep) => is === 'accepted' || is === 'refused';

function detailsOf(step: TraceStep): (string | undefined)[] {
  if (step.is === 'reflex')
    return [`${step.reflex} ${step.hook}: ${step.shadow ? 'would have ' : ''}${step.decision}`, step.detail];
  if (step.is === 'delivered') return [`to ${nameOf(step.service)}, attempt ${step.attempt}`];
  const reason = 'reason' in step ? reasonText(step.reason) : undefined;
  if (!('size' in step)) return [step.service && `at ${nameOf(step.service)}`, reason];
  return [step.body === undefined ? counted(step.size, 'byte') : jsonLine(step.body), reason];
}

function lineOf(step: TraceStep): string {
  const route = `${nameOf(step.from)} -> ${profileText(step.to)} ${step.event}`;
  return [timeOfDay(step.at), step.id, step.is.padEnd(8), route, ...detailsOf(step)].filter(Boolean).join('  ');
}

export const tail = defineCommand({
  summary: 'Watch messages arrive and fail, without taking any',
  operands: '',
  notes: ['It never holds traffic up. What comes faster than it can be shown is counted on standard error.'],
  flags: {
    ...filterFlags,
    room: ['ROOM', 'only the publications in these rooms, where * stands for any text'],
    id: ['ID', 'only this message'],
    bodies: ['', 'show bodies of up to 64 KiB'],
    steps: ['', "show every step: each reflex's decision, deliveries and acknowledgements"],
    count: ['N', 'stop after this many lines'],
    ...clientFlags,
  },
  example: 'reflexmq tail --to billing --bodies --steps',

  async run(flags) {
    let left = integerFlag('count', flags.count, 1) ?? Infinity;
    const { room, bodies } = flags;
    if (room !== undefined && flags.to !== undefined) throw new UsageError('give --to or --room, not both');
    const trace = { match: { ...matchOf(flags, flags.id), ...(room !== undefined && { to: { room } }) }, bodies };
    await untilStopped(flags, async (service, signal) => {
      let { cursor }: { cursor?: string } = await service.admin('trace', trace);
      await note(`Watching ${withoutSecrets(service.server.url)}. Ctrl-C stops.`);
      while (left > 0 && !signal.aborted) {
        const page: TracePage | undefined = await service
          .admin('trace', { ...trace, cursor, timeoutMs: WAIT_MS })
          .catch(ignoring('DISCONNECTED'));
        cursor = page?.cursor;
        if (page === undefined) continue;
        const steps = page.steps
          .filter((step) => flags.steps || isArrival(step) || step.is === 'failed')
          .slice(0, left);
        left -= steps.length;
        const start = performance.now();
        await print(steps.map((step) => (flags.json ? jsonLine(step) : lineOf(step))));
        if (page.missed > 0)
          await note(`Missed ${counted(page.missed, 'step')}. Narrow it with --to, --room, --from or --event.`);
        if (performance.now() - start > TRACE_IDLE_MS) await note('The output was held up, and steps may be missing.');
      }
    });
  },
});
