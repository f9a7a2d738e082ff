import { Form } from './actions.js';
import { DeadLetterLink } from './dead-letters.js';
import { addressee, nameOf } from './format.js';
import { usePoll } from './hooks.js';
import { Journeys } from './journeys.js';
import { Candidates } from './mailboxes.js';
import { Badge, Card, Field, Problem, Reason, Time } from './parts.js';
import { setParams, useParam, usePlace } from './place.js';
import { Table } from './table.js';
import { useTrace } from './tracing.js';

export function Trace() {
  const { params } = usePlace();
  const traced = useTrace();
  const { running, start, stop } = traced;
  const begin = (fields: Record<string, string>) => {
    const { bodies, room, ...match } = Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== ''));
    if (room && match.to)
      throw new Error('A message goes to a service or to a room. Fill in “To” or “Room”, not both.');
    setParams({ from: match.from, to: match.to, room, event: match.event, bodies });
    return start({ match: room ? { ...match, to: { room } } : match, bodies: bodies !== undefined });
  };
  const filter = (label: string, name: string) => (
    <Field label={label} name={name} defaultValue={params.get(name) ?? ''} placeholder="*" disabled={running} />
  );
  return (
    <>
      <Locate />
      <Card title="Live trace" tools={running && <Badge tone="good">tracing</Badge>}>
        <Form action={running ? 'Stop' : 'Start'} onSubmit={running ? stop : begin}>
          {filter('From', 'from')}
          {filter('To', 'to')}
          {filter('Room', 'room')}
          {filter('Event', 'event')}
          <Field
            label="Bodies"
            name="bodies"
            type="checkbox"
            defaultChecked={params.has('bodies')}
            disabled={running}
          />
        </Form>
        <Journeys
          traced={traced}
          empty={
            running
              ? 'Waiting for a message…'
              : 'Start a trace to see what each reflex decides, who gets a message and how it ends.'
          }
        />
      </Card>
    </>
  );
}

function Locate() {
  const id = useParam('id');
  const { value, error, isStale } = usePoll(
    async (client) => (id === '' ? undefined : client.admin('locate', { id })),
    [id],
  );
  return (
    <Card title="Where is a message?">
      <Form action="Find" onSubmit={(fields) => setParams({ id: fields.id!.trim() })}>
        <Field label="Message id" name="id" defaultValue={id} required />
      </Form>
      <Problem error={error} />
      <Table
        rows={isStale ? undefined : value}
        keyOf={(_, index) => String(index)}
        empty="It does not wait, run or lie dead here. It has ended, went to a room, or was never accepted."
        columns={[
          [
            'State',
            ({ state }) => (
              <Badge tone={state === 'dead' ? 'bad' : state === 'running' ? 'good' : 'warn'}>
                {state === 'seed' ? 'kept for new services' : state}
              </Badge>
            ),
          ],
          ['To', ({ to, service }) => <b>{service === undefined ? addressee(to) : nameOf(service)}</b>],
          ['Event', ({ event }) => event],
          [
            'Detail',
            (copy) =>
              copy.reason ? (
                <>
                  <Reason code={copy.reason.code} message={copy.reason.message} />
                  <DeadLetterLink id={copy.id} />
                </>
              ) : copy.dueAt === undefined ? (
                <Candidates of={copy} />
              ) : (
                <>
                  due at <Time at={copy.dueAt} />
                </>
              ),
            'wide',
          ],
          ['Server', ({ server }) => server],
          ['Accepted', ({ acceptedAt }) => <Time at={acceptedAt} />, 'figures'],
        ]}
      />
    </Card>
  );
}
