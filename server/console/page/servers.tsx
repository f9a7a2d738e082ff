import type { PoolInfo } from '../../../sdk/index.js';
import { usePoll } from './hooks.js';
import { Badge, Card, Problem, Time } from './parts.js';
import { Table } from './table.js';

export function Servers() {
  const servers = usePoll((client) => client.admin('servers', {}));
  const pools = usePoll((client) => client.admin('pools', {}));
  return (
    <>
      <Card title="Cluster">
        <Problem error={servers.error} />
        <Table
          rows={servers.value}
          keyOf={({ name }) => name}
          empty="This server runs alone, on a store of its own."
          columns={[
            ['Server', ({ name }) => <b>{name}</b>],
            [
              'State',
              ({ draining }) => <Badge tone={draining ? 'warn' : 'good'}>{draining ? 'draining' : 'serving'}</Badge>,
            ],
            ['URL', ({ url }) => <code>{url}</code>],
            ['Partitions', ({ partitions }) => partitions.join(', ')],
            ['Role', ({ role }) => String(role), 'figures'],
          ]}
        />
      </Card>
      <Card title="Pools of this server">
        <Problem error={pools.error} />
        <Table
          rows={pools.value}
          keyOf={({ id }) => id}
          empty="No pools are configured."
          columns={[
            [
              'Pool',
              ({ id, paused }) => (
                <>
                  <b>{id}</b> {paused && <Badge tone="warn">paused</Badge>}
                </>
              ),
            ],
            ['Service', ({ service }) => service],
            ['Workers', workersOf],
            [
              'Last failure',
              ({ lastFailure: last }) =>
                last && (
                  <>
                    <Time at={last.at} /> {last.worker}: {last.reason}
                  </>
                ),
              'wide',
            ],
            ['Size', ({ minInstances, maxInstances }) => `${minInstances} to ${maxInstances}`, 'figures'],
            ['Waiting', ({ waiting }) => waiting, 'figures'],
            ['Failures', ({ failures }) => failures, 'figures'],
          ]}
        />
      </Card>
    </>
  );
}

function workersOf({ instances }: PoolInfo) {
  if (instances.length === 0) return <span class="quiet">none</span>;
  return [...new Set(instances.map(({ state }) => state))].map((state) => (
    <Badge tone={state === 'ready' ? 'good' : 'warn'}>
      {instances.filter((one) => one.state === state).length} {state}
    </Badge>
  ));
}
