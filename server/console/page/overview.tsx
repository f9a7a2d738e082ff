import type { ChainStatus, ServerStatus } from '../../../sdk/index.js';
import { Chart } from './chart.js';
import { compact, count, duration } from './format.js';
import type { Point } from './history.js';
import type { Polled } from './hooks.js';
import { Problem } from './parts.js';
import { Chain } from './reflexes.js';
import { Welcome } from './welcome.js';

interface OverviewProps {
  status: Polled<ServerStatus | undefined>;
  history: readonly Point[];
  chain: Polled<ChainStatus | undefined>;
}

const damageNotice = (rows: number) =>
  `The store has ${count(rows)} damaged ${rows === 1 ? 'row' : 'rows'}. See the server's log, and dead letters with the code DAMAGED.`;

/** Those that the console lists. */
export const ownDeadLetters = (status: ServerStatus): number => status.deadLetters - status.namespacedDeadLetters;

export function Overview({ status: { value: status, error }, history, chain }: OverviewProps) {
  if (status === undefined) return <Problem error={error} />;
  const tiles = Object.entries({
    Accepted: status.totals.accepted,
    Refused: status.totals.refused,
    Waiting: status.waiting,
    'Dead letters': ownDeadLetters(status),
    Services: status.services,
    Connections: status.connections,
  });
  const { totals, waiting, deadLetters, namespacedDeadLetters } = status;
  const isUnused = totals.accepted + waiting + deadLetters === 0;
  return (
    <>
      <Problem error={error ?? (status.problem === undefined ? undefined : { message: status.problem })} />
      <Problem error={status.damagedRows > 0 ? { message: damageNotice(status.damagedRows) } : undefined} />
      {isUnused && <Welcome />}
      <dl class="tiles">
        {tiles.map(([label, value]) => (
          <div class={label === 'Dead letters' && value > 0 ? 'card bad' : 'card'}>
            <dt>{label}</dt>
            <dd>{count(value)}</dd>
            {label === 'Dead letters' && namespacedDeadLetters > 0 && (
              <dd class="quiet">and {count(namespacedDeadLetters)} in other namespaces</dd>
            )}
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
            ['median', 'note', ({ status }) => status?.latency?.p50Ms],
            ['99th percentile', 'warn', ({ status }) => status?.latency?.p99Ms],
          ]}
        />
        <Chart
          title="Backlog"
          history={history}
          format={compact}
          lines={[
            ['waiting', 'note', ({ status }) => status?.waiting],
            ['running', 'good', ({ status }) => status?.running],
          ]}
        />
      </div>
      <Chain chain={chain} />
    </>
  );
}
