import type { ServiceInfo } from '../../../sdk/index.js';
import { nameOf } from './format.js';
import { once, usePoll } from './hooks.js';
import { byOffset, PagedTable, Search, usePage } from './paging.js';
import { Badge, Card, Json, Problem } from './parts.js';

const MAX_NAMED_EVENTS = 6;

export function Services() {
  const page = usePage((client, query) =>
    byOffset(query, (params) => client.admin('roster', params).then(({ services, total }) => [services, total])),
  );
  const sum = (key: 'waiting' | 'running') => (service: ServiceInfo) =>
    Object.values(service.events).reduce((total, event) => total + event[key], 0);
  return (
    <Card title="Registered services" tools={<Search label="Search by name, id, user, type or event" />}>
      <PagedTable
        page={page}
        keyOf={({ id }) => id}
        empty="No service is registered."
        detail={({ id }) => <Declaration id={id} />}
        columns={[
          ['Service', (service) => <b>{nameOf(service)}</b>],
          ['State', stateOf],
          ['Events', eventsOf, 'wide'],
          ['User', ({ user }) => user],
          ['Machine', ({ machine }) => machine],
          ['Waiting', sum('waiting'), 'figures'],
          ['Running', sum('running'), 'figures'],
        ]}
      />
    </Card>
  );
}

function Declaration({ id }: { id: string }) {
  const { value, error } = usePoll((client) => client.admin('roster', { search: id, schemas: true }), [], once);
  const service = value?.services.find((one) => one.id === id);
  if (service === undefined) return <Problem error={error} />;
  const { type, properties, priority, events } = service;
  return (
    <>
      <Json value={{ id, type, properties, priority }} />
      {Object.entries(events).map(([event, { waiting: _waiting, running: _running, ...declared }]) => (
        <Json key={event} title={event} value={declared} />
      ))}
    </>
  );
}

function eventsOf({ events }: ServiceInfo) {
  const names = Object.keys(events);
  const more = names.length - MAX_NAMED_EVENTS;
  return [...names.slice(0, MAX_NAMED_EVENTS), ...(more > 0 ? [`${more} more`] : [])].map((name) => (
    <Badge>{name}</Badge>
  ));
}

function stateOf({ standby, paused, connected, status }: ServiceInfo) {
  if (standby) return <Badge>standby</Badge>;
  if (!connected) return <Badge tone="warn">disconnected</Badge>;
  if (paused) return <Badge tone="warn">paused</Badge>;
  return <Badge tone={status === 'active' ? 'good' : 'plain'}>{status}</Badge>;
}
