import type { ChainStatus, ServerStatus } from '../../../sdk/index.js';
import { Chart } from './chart.js';
import { compact, count, duration } from './format.js';
import type { Point } from './history.js';
import type { Polled } from './hooks.js';
import { Problem } from './parts.js';
import { Reflexes } from './reflexes.js';

interface OverviewProps {
  status: Polled<ServerStatus>;
  history: readonly Point[];
  chain: Polled<ChainStatus>;
}

const damageNotice = (rows: number) =>
  `The store has ${count(rows)} damaged ${rows === 1 ? 'row' : 'rows'}. See the server's log, and dead letters with the code DAMAGED.`;

export function Overview({ status: { value: status, error }, history, chain }: OverviewProps) {
  if (status === undefined) return <Problem error={error} />;
  const tiles = Object.entries({
    Accepted: status.totals.accepted,
    Refused: status.totals.refused,
    Waiting: status.waiting,
    'Dead letters': status.deadLetters,
    Services: status.services,
    Connections: status.connections,
  });
  return (
    <>
      <Problem error={error ?? (status.problem === undefined ? undefined : { message: status.problem })} />
      <Problem error={status.damagedRows > 0 ? { message: damageNotice(status.damagedRows) } : undefined} />
      <dl class="tiles">
        {tiles.map(([label, value]) => (
          <div class={label === 'Dead letters' && value > 0 ? 'card bad' : 'card'}>
            <dt>{label}</dt>
            <dd>{count(value)}</dd>
          </div>
        ))}
      </dl>
      <div class="charts">
        <Chart
          title="Per second"
          history={history}
          format={compact}
          lines={[
            ['accepted', 'note', ({ rates }) => rates?.accepted],
            ['acknowledged', 'good', ({ rates }) => rates?.acknowledged],
            ['refused', 'warn', ({ rates }) => rates?.refused],
            ['failed', 'bad', ({ rates }) => rates?.failed],
          ]}
        />
        <Chart
          title="Latency"
          history={history}
          format={duration}
          lines={[
            ['median', 'note', ({ status }) => status.latency?.p50Ms],
            ['99th percentile', 'warn', ({ status }) => status.latency?.p99Ms],
          ]}
        />
        <Chart
          title="Backlog"
          history={history}
          format={compact}
          lines={[
            ['waiting', 'note', ({ status }) => status.waiting],
            ['running', 'good', ({ status }) => status.running],
          ]}
        />
      </div>
      <Reflexes chain={chain} />
    </>
  );
}
