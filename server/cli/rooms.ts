import type { Member, RoomMessage, Service } from '../../sdk/index.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { withoutSecrets } from '../../sdk/protocol/servers-list.js';
import { timeOfDay } from '../base/readable.js';
import { clientFlags, untilStopped, withService } from './client.js';
import { defineCommand, UsageError } from './command.js';
import { given, integerFlag } from './flags.js';
import { jsonLine, note, show } from './output.js';
import { paragraphs, table } from './table.js';
import { ago, counted, duration, nameOf } from './words.js';

const LATEST = 20;

const personOf = ({ user, name, id }: RoomMessage['from']) => user ?? nameOf({ name, id });

function lineOf({ publishedAt, position = 'transient', from, event, body }: RoomMessage): string {
  return [timeOfDay(publishedAt), position, `from ${personOf(from)}`, event, jsonLine(body)].join('  ');
}

function noteMembers(members: Member[]): Promise<void> {
  return note(`${counted(members.length, 'member')}: ${members.map(personOf).join(', ')}`);
}

export const join = defineCommand({
  summary: 'Join a room, and print its messages',
  operands: 'ROOM',
  notes: ['It is a member like any other, and catches up after a lost connection. A gap is told on standard error.'],
  flags: {
    last: ['N', 'begin with this many of the newest stored messages'],
    after: ['POSITION', 'begin behind this message'],
    count: ['N', 'stop after this many messages'],
    members: ['', 'say on standard error who is there, at each change'],
    ...clientFlags,
  },
  example: 'reflexmq join chat/lobby --last 20',

  async run(flags, [room]) {
    if (flags.last !== undefined && flags.after !== undefined) throw new UsageError('give --last or --after, not both');
    let left = integerFlag('count', flags.count, 1) ?? Infinity;
    const options = given({
      last: integerFlag('last', flags.last, 0),
      after: flags.after,
      onMembers: flags.members ? noteMembers : undefined,
      onGap: () => note('Messages were missed, and are no longer kept.'),
    });
    const work = (service: Service) =>
      new Promise<void>((resolve, reject) => {
        const print = async (_body: unknown, message: RoomMessage) => {
          if (left-- > 0) await show(flags, message, () => lineOf(message)).catch(reject);
          if (left === 0) resolve();
        };
        service.on('state', (state) => state.is === 'closed' && reject(ReflexError.from(state.reason)));
        service
          .join(room!, { ...options, events: { '*': print }, onRemoved: reject })
          .then(() => note(`Joined ${room} on ${withoutSecrets(service.server.url)}. Ctrl-C stops.`), reject);
      });
    await untilStopped(flags, work);
  },
});

async function listRooms(service: Service, flags: { json?: boolean; search?: string }, limit?: number): Promise<void> {
  const { rooms: all, total } = await service.admin('rooms', given({ search: flags.search, limit }));
  await show(flags, all, () =>
    table(all, flags.search === undefined ? 'No room has members or messages.' : 'No room matches.', {
      ROOM: ({ room }) => room,
      MEMBERS: ({ members }) => members,
      MESSAGES: ({ messages }) => messages,
      BYTES: ({ bytes }) => bytes,
      LATEST: ({ publishedAt }) => (publishedAt === undefined ? undefined : ago(publishedAt)),
      KEEPS: ({ keep }) => `${keep.messages} for ${duration(keep.ms)}`,
    }),
  );
  if (total > all.length) await note(`These are ${all.length} of ${total}. To see more, use --search or --limit.`);
}

async function showRoom(service: Service, flags: { json?: boolean; before?: string }, room: string, limit = LATEST) {
  const shown = await service.admin('room', given({ room, before: flags.before, limit }));
  const { members, messages } = shown;
  await show(flags, shown, () =>
    paragraphs(
      table(members, 'Nobody is there.', {
        MEMBER: ({ id }) => id,
        USER: ({ user }) => user,
        INFO: ({ info }) => (info === undefined ? undefined : jsonLine(info)),
      }),
      table(messages, 'No messages.', {
        POSITION: ({ position }) => position,
        PUBLISHED: ({ publishedAt }) => ago(publishedAt),
        FROM: ({ from }) => personOf(from),
        EVENT: ({ event }) => event,
        BODY: ({ body }) => jsonLine(body),
      }),
    ),
  );
  if (messages.length === limit) await note(`For any older ones, add --before ${messages[0]!.position}`);
}

export const rooms = defineCommand({
  summary: 'List the rooms, or show the members and latest messages of one',
  operands: '[ROOM]',
  notes: ['It joins nothing, and takes the "administer" grant.'],
  flags: {
    search: ['TEXT', 'only the rooms with this in their name'],
    before: ['POSITION', 'with ROOM: the messages before this one'],
    limit: ['N', `at most this many rooms (default 100) or messages (default ${LATEST})`],
    ...clientFlags,
  },
  example: 'reflexmq rooms chat/lobby --limit 5',

  async run(flags, [room]) {
    const limit = integerFlag('limit', flags.limit, 1);
    if (room === undefined && flags.before !== undefined) throw new UsageError('--before needs a ROOM');
    if (room !== undefined && flags.search !== undefined) throw new UsageError('give a ROOM or --search, not both');
    await withService(flags, (service) =>
      room === undefined ? listRooms(service, flags, limit) : showRoom(service, flags, room, limit),
    );
  },
});
