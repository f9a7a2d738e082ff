import type { DeadLetter } from '../../../sdk/index.js';
import { Action, Outcome, useActions } from './actions.js';
import { addressee, count, counted } from './format.js';
import { once, useClient, usePoll } from './hooks.js';
import { PagedTable, Search, usePage } from './paging.js';
import { Card, Json, Problem, Reason, Stack, Time } from './parts.js';
import { linkTo, useParam } from './place.js';

const only = ({ id, service }: DeadLetter) => ({ id, service: service ?? null });

/** Not a search, which would also find the ids that begin with this one. */
export const DeadLetterLink = ({ id }: { id: string }) => (
  <a href={linkTo('dead-letters', { id })}>Find its dead letter</a>
);

export function DeadLetters() {
  const client = useClient();
  const actions = useActions();
  const id = useParam('id');
  const page = usePage(
    async (_, { search, ...query }) => {
      const match = id === '' ? { search } : { id, search };
      const { letters, asOf, ...rest } = await client.admin('deadLetterPage', { match, ...query });
      return { ...rest, rows: letters, all: { ...match, asOf } };
    },
    [id, actions.ended],
  );
  const { total = 0, all } = page.value ?? {};
  const these =
    counted(total, 'dead letter') + (id ? ` of ${id}` : '') + (all?.search ? ` matching “${all.search}”` : '');

  const button = (verb: 'redrive' | 'purge', label: string, match: object | undefined, question?: string) => (
    <Action
      actions={actions}
      question={question}
      disabled={page.isStale || total === 0}
      work={async () =>
        `${verb === 'redrive' ? 'Redrove' : 'Purged'} ${counted(await client[verb](match!), 'dead letter')}.`
      }
    >
      {label}
    </Action>
  );
  const tools = (
    <>
      <Search label="Search by id, addressee or event" />
      {button('redrive', `Redrive all (${count(total)})`, all, `Redrive ${these}?`)}
      {button('purge', `Purge all (${count(total)})`, all, `Delete ${these} for good?`)}
    </>
  );
  return (
    <Card title="Oldest first" tools={tools}>
      {id && (
        <p class="lead">
          Only those of the message <code>{id}</code>. <a href={linkTo('dead-letters')}>Show all</a>
        </p>
      )}
      <Outcome actions={actions} />
      <PagedTable
        page={page}
        filters={['id', 'search']}
        keyOf={({ id, service }) => (service === undefined ? id : `${id} ${service}`)}
        empty="No dead letters."
        detail={(letter) => <Content key={letter.diedAt} letter={letter} />}
        columns={[
          ['Message', ({ id }) => <code>{id}</code>],
          [
            'To',
            ({ to, service, serviceName = service }) => (
              <>
                <b>{addressee(to)}</b> {serviceName && <div class="quiet">copy for {serviceName}</div>}
              </>
            ),
          ],
          ['Event', ({ event }) => event],
          ['Reason', ({ reason, error }) => <Reason code={reason.code} message={(error ?? reason).message} />, 'wide'],
          ['Died', ({ diedAt }) => <Time at={diedAt} />, 'figures'],
          [
            'Actions',
            (letter) => (
              <>
                {button('redrive', 'Redrive', only(letter))}
                {button('purge', 'Purge', only(letter), `Delete the dead letter ${letter.id} for good?`)}
              </>
            ),
            'actions',
          ],
        ]}
      />
    </Card>
  );
}

function Content({ letter }: { letter: DeadLetter }) {
  const { from, headers, reason, acceptedAt, attempts } = letter;
  const { value, error } = usePoll(
    (client) => client.deadLetters({ ...only(letter), limit: 1, bodies: true }),
    [],
    once,
  );
  return (
    <>
      <p>{reason.message}</p>
      <p class="quiet">
        Accepted <Time at={acceptedAt} />, and tried {counted(attempts, 'time')}
      </p>
      <Problem error={error} />
      {value?.[0] && <Json title="Body" value={value[0].body} />}
      <Stack error={letter.error} />
      <Json title="Envelope" value={{ from, headers }} />
    </>
  );
}
