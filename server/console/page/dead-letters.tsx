import { useState } from 'preact/hooks';
import type { DeadLetter, DeadLetterProfile } from '../../../sdk/index.js';
import { addressee, clock, count, patternOf } from './format.js';
import { useClient, usePoll } from './hooks.js';
import { Badge, Card, Disclosure, Json, Problem, Search, Table } from './parts.js';

const PAGE = 100;

export function DeadLetters() {
  const client = useClient();
  const [search, setSearch] = useState('');
  const [done, setDone] = useState<{ text?: string; error?: Error }>({});
  const match: DeadLetterProfile = search === '' ? {} : { event: patternOf(search) };
  const { value, error } = usePoll(() => client.deadLetters({ ...match, limit: PAGE }), [search, done], 2000);
  const act = (verb: 'redrive' | 'purge', which: DeadLetterProfile, question?: string) => () => {
    if (question !== undefined && !confirm(question)) return;
    client[verb](which).then(
      (number) => setDone({ text: `${verb === 'redrive' ? 'Redrove' : 'Purged'} ${count(number)}.` }),
      (error: Error) => setDone({ error }),
    );
  };
  const all = search === '' ? 'every dead letter' : `every dead letter whose event has “${search}” in it`;
  const tools = (
    <>
      <span role="status" class="quiet">
        {done.text}
      </span>
      <Search label="Search by event" onChange={setSearch} />
      <button disabled={!value?.length} onClick={act('redrive', match, `Redrive ${all}?`)}>
        Redrive all
      </button>
      <button disabled={!value?.length} onClick={act('purge', match, `Delete ${all} for good?`)}>
        Purge all
      </button>
    </>
  );
  return (
    <Card title="Oldest first" tools={tools}>
      <Problem error={done.error ?? error} />
      <Table
        rows={value}
        keyOf={({ id, service, diedAt }) => `${id} ${service} ${diedAt}`}
        empty="No dead letters."
        columns={[
          [
            'Message',
            (letter) => (
              <Disclosure summary={<code>{letter.id}</code>}>
                <Content {...letter} />
              </Disclosure>
            ),
          ],
          ['To', ({ to }) => <b>{addressee(to)}</b>],
          ['Event', ({ event }) => event],
          [
            'Reason',
            ({ reason }) => (
              <>
                <Badge tone="bad">{reason.code}</Badge> {reason.message}
              </>
            ),
          ],
          ['Attempts', ({ attempts }) => attempts, 'figures'],
          ['Died', ({ diedAt }) => <time title={new Date(diedAt).toString()}>{clock(diedAt)}</time>, 'figures'],
          ['Action', ({ id }) => <button onClick={act('redrive', { id })}>Redrive</button>, 'figures'],
        ]}
      />
      {value?.length === PAGE && <p class="empty">Showing the oldest {PAGE}.</p>}
    </Card>
  );
}

function Content({ id, from, headers, error: thrown }: DeadLetter) {
  const { value, error } = usePoll((client) => client.deadLetters({ id, limit: 1, bodies: true }), [id], Infinity);
  if (value === undefined) return <Problem error={error} />;
  const linesOf = (one: NonNullable<typeof thrown>) => ({ ...one, stack: one.stack?.split('\n') });
  const failure = thrown && { ...linesOf(thrown), causes: thrown.causes?.map(linesOf) };
  return <Json value={{ from, headers, body: value[0]?.body, error: failure }} />;
}
