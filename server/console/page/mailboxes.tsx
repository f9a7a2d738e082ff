import type { Takers } from '../../../sdk/index.js';
import { addressee, count, duration } from './format.js';
import { byOffset, PagedTable, Search, usePage } from './paging.js';
import { Badge, Card } from './parts.js';

export function Candidates({ of: { candidates, connected, paused, inactive, standby, refused } }: { of: Takers }) {
  return (
    <>
      {!(candidates || inactive || standby || refused) && <Badge tone="bad">no service</Badge>}
      {candidates > 0 && (
        <Badge tone={connected > 0 && !paused ? 'good' : 'warn'}>
          {paused ? 'paused' : `${connected} of ${candidates} connected`}
        </Badge>
      )}
      {inactive && <Badge tone="warn">{count(inactive)} inactive</Badge>}
      {standby && candidates === 0 && <Badge tone="warn">on standby</Badge>}
      {refused && <Badge tone="bad">a schema refuses {count(refused)}</Badge>}
    </>
  );
}

export function Mailboxes() {
  const page = usePage((client, query) =>
    byOffset(query, (params) => client.admin('queues', params).then(({ queues, total }) => [queues, total])),
  );
  return (
    <Card title="Largest first" tools={<Search label="Search by addressee or event" />}>
      <PagedTable
        page={page}
        keyOf={({ to, event }) => JSON.stringify([to, event])}
        empty="Nothing waits or runs."
        columns={[
          ['Addressee', ({ to, service }) => <b>{service ?? addressee(to)}</b>],
          ['Event', ({ event }) => event],
          ['Candidates', (queue) => <Candidates of={queue} />],
          ['Waiting', ({ waiting }) => waiting, 'figures'],
          ['Running', ({ running }) => running, 'figures'],
          ['Delayed', ({ delayed }) => delayed, 'figures'],
          ['Oldest', ({ oldestMs }) => duration(oldestMs), 'figures'],
        ]}
      />
    </Card>
  );
}
