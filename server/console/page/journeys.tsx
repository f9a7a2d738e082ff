import type { TraceStep } from '../../../sdk/index.js';
import { addressee, count, duration, nameOf, roomOf } from './format.js';
import { useClient } from './hooks.js';
import { Badge, Disclosure, Json, Problem, Time, type Tone } from './parts.js';
import { roomLink } from './rooms.js';
import { MAX_STEPS, type Traced } from './tracing.js';

const MAX_TRACED_BYTES = 64 * 1024;
const TONES: Record<string, Tone> = {
  accepted: 'note',
  delivered: 'note',
  changed: 'warn',
  forwarded: 'warn',
  acknowledged: 'good',
  published: 'good',
  refused: 'bad',
  rejected: 'bad',
  failed: 'bad',
};

/** The way of each traced message, newest first. */
export function Journeys({ traced: { messages, missed, gap, error }, empty }: { traced: Traced; empty: string }) {
  return (
    <>
      <Problem error={error} />
      {gap && (
        <p class="empty">
          The trace was interrupted from <Time at={gap.from} /> to <Time at={gap.to} />. Steps of that time are missing.
        </p>
      )}
      {missed > 0 && (
        <p class="empty">{count(missed)} more steps came too fast to be shown. Narrow the trace to see them all.</p>
      )}
      {messages.size === 0 && <p class="empty">{empty}</p>}
      {[...messages].reverse().map(([id, steps]) => (
        <Journey key={id} steps={steps} />
      ))}
    </>
  );
}

function Journey({ steps }: { steps: readonly TraceStep[] }) {
  const { id, event, from, to, at } = steps[0]!;
  const client = useClient();
  const room = roomOf(to);
  const spread = new Set(steps.map(({ server }) => server)).size > 1;
  return (
    <article class="journey">
      <h3>
        {event} <span class="quiet">from</span>{' '}
        {from.id === client.id ? 'this console' : (from.name ?? from.user ?? from.id)} <span class="quiet">to</span>{' '}
        {room === undefined ? addressee(to) : <a href={roomLink(room)}>{addressee(to)}</a>}
        <code>
          {id} · <Time at={at} />
        </code>
      </h3>
      <ol>
        {steps.map((step) => {
          const what = labelOf(step);
          return (
            <li>
              <span class="quiet">+{duration(step.at - at)}</span>
              <span>
                {step.is === 'reflex' && step.shadow ? <Badge>shadow</Badge> : <Badge tone={TONES[what]}>{what}</Badge>}
              </span>
              {spread && <span class="quiet server">{step.server}</span>}
              <div>{describe(step)}</div>
            </li>
          );
        })}
      </ol>
      {steps.length === MAX_STEPS && <p class="quiet">Only the first {MAX_STEPS} steps are shown.</p>}
    </article>
  );
}

/** Members acknowledge nothing, so a publication's way ends when it is accepted. */
function labelOf(step: TraceStep): string {
  if (step.is === 'reflex') return step.decision;
  return step.is === 'accepted' && roomOf(step.to) !== undefined ? 'published' : step.is;
}

function describe(step: TraceStep) {
  switch (step.is) {
    case 'reflex':
      return (
        <>
          <b>{step.reflex}</b>
          {step.shadow && ` would have ${step.decision} it`}
          {step.detail && `: ${step.detail}`}{' '}
          <span class="quiet">
            ({step.hook}, {duration(step.tookMs)})
          </span>
        </>
      );
    case 'accepted':
    case 'refused': {
      const { event, to, size, headers, body } = step;
      const summary =
        step.is === 'refused'
          ? `${step.reason.code}: ${step.reason.message}`
          : `${event} for ${addressee(to)}, ${count(size)} bytes`;
      return (
        <Disclosure summary={summary}>
          <Json value={{ headers, body }} />
          {size > MAX_TRACED_BYTES && <p class="quiet">A trace leaves out bodies of more than 64 KiB.</p>}
        </Disclosure>
      );
    }
    case 'delivered':
      return (
        <>
          to <b>{nameOf(step.service)}</b>, attempt {step.attempt}
        </>
      );
    case 'failed':
      return `${step.reason.code}: ${step.reason.message}`;
    default:
      return (
        step.service && (
          <>
            {step.is === 'cleared' ? 'for' : 'by'} <b>{nameOf(step.service)}</b>
          </>
        )
      );
  }
}
