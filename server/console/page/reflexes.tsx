import type { ChainStatus, ReflexStatus } from '../../../sdk/index.js';
import { compact, duration } from './format.js';
import type { Polled } from './hooks.js';
import { Badge, Card, Problem, Time } from './parts.js';
import { Shadow } from './shadows.js';
import { Table } from './table.js';

type Props = { chain: Polled<ChainStatus | undefined> };

export function Reflexes({ chain }: Props) {
  return (
    <>
      <Chain chain={chain} />
      {chain.value?.reflexes.map(({ name, shadow }) => shadow && <Shadow key={name} name={name} shadow={shadow} />)}
    </>
  );
}

export function Chain({ chain: { value, error } }: Props) {
  const { reflexes, loadError } = value ?? {};
  return (
    <Card title="Reflex chain">
      <Problem error={error} />
      {loadError && (
        <Problem>
          <b>
            The reload at <Time at={loadError.at} /> failed. The chain below keeps running.
          </b>
          <pre>{loadError.message}</pre>
        </Problem>
      )}
      <Table
        rows={reflexes}
        keyOf={({ name }) => name}
        empty="No reflex runs. List one in reflexes.json."
        columns={[
          [
            'Reflex',
            (reflex) => (
              <>
                <span class="quiet">{reflexes!.indexOf(reflex) + 1}.</span> <b>{reflex.name}</b>{' '}
                {reflex.shadow && <Badge tone="warn">shadow</Badge>}
                <div class="quiet">{scopeOf(reflex)}</div>
              </>
            ),
          ],
          ['Version', ({ version }) => <code>{version}</code>],
          ['Hooks', ({ hooks }) => hooks.map((hook) => <Badge>{hook}</Badge>)],
          [
            'Its metrics',
            ({ metrics }) =>
              Object.entries(metrics).map(([name, value]) => (
                <Badge tone="note">
                  {name} {compact(value)}
                </Badge>
              )),
          ],
          ['Calls', ({ calls }) => calls, 'figures'],
          ['Refusals', ({ refusals }) => refusals, 'figures'],
          ['Failures', ({ failures }) => failures, 'figures'],
          ['Time', ({ timeMs }) => duration(timeMs), 'figures'],
        ]}
      />
    </Card>
  );
}

function scopeOf({ match }: ReflexStatus): string {
  if (match === undefined) return '';
  return Object.entries(match)
    .map(([field, patterns]) => `${field} ${[patterns].flat().join(', ')}`)
    .join(' · ');
}
