import type { ReflexStatus, ShadowSample } from '../../sdk/protocol/admin.js';
import { clientFlags, withService } from './client.js';
import { defineCommand } from './command.js';
import { show } from './output.js';
import { paragraphs, table } from './table.js';
import { ago, nameOf, profileText } from './words.js';

function subjectOf({ operation, message, service }: ShadowSample): string {
  const route = message && `${profileText(message.to)} ${message.event}`;
  return [operation, message?.id, route, service && (message ? `at ${service}` : service)].filter(Boolean).join(' ');
}

function shadowReport({ name, shadow }: ReflexStatus): string[] {
  if (shadow === undefined) return [];
  const { refused, changed, failed, skipped, samples } = shadow;
  const counts = `would have refused ${refused}, changed ${changed} and failed on ${failed}`;
  return [
    `The shadow "${name}" ${counts}.${skipped > 0 ? ` It skipped ${skipped}.` : ''}`,
    ...table(samples, undefined, {
      WHEN: ({ at }) => ago(at),
      HOOK: ({ hook }) => hook,
      'WOULD HAVE': ({ decision }) => decision,
      ...(samples.some(({ namespace }) => namespace !== '') && {
        NAMESPACE: ({ namespace }) => namespace || undefined,
      }),
      WHO: ({ user, message }) => user ?? (message?.from && nameOf(message.from)),
      WHAT: subjectOf,
      DETAIL: ({ detail }) => detail,
    }),
  ];
}

export const reflexes = defineCommand({
  summary: 'List the running reflexes in order, and say if the last reload failed',
  operands: '',
  notes: [
    'For each shadow it shows what that would have done, with samples.',
    'It exits with 1 while the reflexes on disk do not load.',
  ],
  flags: clientFlags,
  example: 'reflexmq reflexes',

  run: (flags) =>
    withService(flags, async (service) => {
      const chain = await service.admin('reflexes', {});
      await show(flags, chain, () =>
        paragraphs(
          table(chain.reflexes, 'No reflexes.', {
            NAME: ({ name, shadow }) => (shadow ? `${name} (shadow)` : name),
            VERSION: ({ version }) => version,
            CALLS: ({ calls }) => calls,
            REFUSALS: ({ refusals }) => refusals,
            FAILURES: ({ failures }) => failures,
            TIME: ({ timeMs }) => `${Math.round(timeMs)}ms`,
            HOOKS: ({ hooks }) => hooks.join(', ') || undefined,
            MATCH: ({ match }) => match && JSON.stringify(match),
          }),
          ...chain.reflexes.map(shadowReport),
        ),
      );
      const { loadError } = chain;
      if (loadError)
        throw new Error(`a reload failed ${ago(loadError.at)}, so the last good chain runs. ${loadError.message}`);
    }),
});
