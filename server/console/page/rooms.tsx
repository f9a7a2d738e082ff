import type { Member, RoomInfo, RoomMessage } from '../../../sdk/index.js';
import { Action, Outcome, useActions } from './actions.js';
import { bytes, count, exactDuration, excerpt } from './format.js';
import { useClient } from './hooks.js';
import { byOffset, inBrowser, PagedTable, Search, usePage } from './paging.js';
import { Card, Json, Time } from './parts.js';
import { linkTo, useParam } from './place.js';

/** Fewer than other lists have, since each comes with its body. */
const PAGE_MESSAGES = 25;

export const roomLink = (room: string): string => linkTo('rooms', { room });

export function Rooms() {
  const room = useParam('room');
  const isMembers = useParam('show') === 'members';
  if (room === '') return <List />;
  const tab = (name: string, show: string, isCurrent: boolean) => (
    <a class="button" href={linkTo('rooms', { room, show })} aria-current={isCurrent ? 'page' : undefined}>
      {name}
    </a>
  );
  const tools = (
    <nav class="tabs" aria-label="This room">
      {tab('Messages', '', !isMembers)}
      {tab('Members', 'members', isMembers)}
      <a href={linkTo('trace', { room })}>Trace it</a>
      <a href={linkTo('rooms')}>All rooms</a>
    </nav>
  );
  return (
    <Card key={room} title={room} tools={tools}>
      {isMembers ? <Members room={room} /> : <Messages room={room} />}
    </Card>
  );
}

function List() {
  const page = usePage((client, query) =>
    byOffset(query, (params) => client.admin('rooms', params).then(({ rooms, total }) => [rooms, total])),
  );
  return (
    <Card title="By name" tools={<Search label="Search by name" />}>
      <PagedTable
        page={page}
        keyOf={({ room }) => room}
        empty="No rooms. A room is listed once somebody has called join() or publish()."
        columns={[
          ['Room', ({ room }) => <a href={roomLink(room)}>{room}</a>, 'wide'],
          ['Keeps at most', keepOf, 'wide'],
          ['Members', ({ members }) => members, 'figures'],
          ['Messages', ({ messages }) => messages, 'figures'],
          ['Size', (room) => bytes(room.bytes), 'figures'],
          ['Last message', ({ publishedAt }) => <Time at={publishedAt} />, 'figures'],
        ]}
      />
    </Card>
  );
}

const keepOf = ({ keep }: RoomInfo) =>
  `${count(keep.messages)} messages, ${bytes(keep.bytes)}, ${exactDuration(keep.ms)}`;

const authorOf = ({ user, name, id }: RoomMessage['from']) => user ?? name ?? id;

function Messages({ room }: { room: string }) {
  const client = useClient();
  const actions = useActions();
  const page = usePage(
    async (_, { cursor: before }) => {
      // One more than is shown tells whether there is another page.
      const { messages } = await client.admin('room', { room, before, limit: PAGE_MESSAGES + 1 });
      const rows = messages.slice(-PAGE_MESSAGES).reverse();
      return { rows, cursor: messages.length > PAGE_MESSAGES ? rows.at(-1)!.position : undefined };
    },
    [actions.ended],
  );
  // New messages move the rows, so the question quotes the one that was hit.
  const remove = ({ id, position, from, body }: RoomMessage) => (
    <Action
      actions={actions}
      question={`Remove this for good? Members who have it already are not told.\n\n${authorOf(from)}: ${excerpt(body)}`}
      disabled={page.isStale}
      work={async () =>
        (await client.clear({ room, position: position! })) ? `Removed ${id}.` : `${id} was gone already.`
      }
    >
      Remove
    </Action>
  );
  return (
    <>
      <Outcome actions={actions} />
      <PagedTable
        page={page}
        keyOf={({ position }) => position!}
        empty="This room has no stored messages."
        detail={({ body, position, from, headers }) => (
          <>
            <Json title="Body" value={body} />
            <Json title="Envelope" value={{ position, from, headers }} />
          </>
        )}
        columns={[
          ['Message, newest first', ({ id }) => <code>{id}</code>],
          ['From', ({ from }) => <b>{authorOf(from)}</b>],
          ['Event', ({ event }) => event],
          ['Body', ({ body }) => <code>{excerpt(body)}</code>, 'wide'],
          ['Published', ({ publishedAt }) => <Time at={publishedAt} />, 'figures'],
          ['Actions', remove, 'actions'],
        ]}
      />
    </>
  );
}

function Members({ room }: { room: string }) {
  const page = usePage(async (client, query) => {
    const { members } = await client.admin('room', { room, limit: 1 });
    return inBrowser(query, members.sort(byUser), ({ id, user = '' }) => [id, user]);
  });
  return (
    <>
      <div class="lead">
        <Search label="Search by user or id" />
      </div>
      <PagedTable
        page={page}
        keyOf={({ id }) => id}
        empty="Nobody is in this room."
        detail={({ info }) => info !== undefined && <Json title="Info" value={info} />}
        columns={[
          ['Member', ({ id }) => <code>{id}</code>],
          ['User', ({ user }) => user],
          ['Info', ({ info }) => info !== undefined && <code>{excerpt(info)}</code>, 'wide'],
        ]}
      />
    </>
  );
}

const byUser = (a: Member, b: Member) => (a.user ?? '').localeCompare(b.user ?? '') || a.id.localeCompare(b.id);
