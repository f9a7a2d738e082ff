import { connect } from 'reflexmq';

interface App {
  billing: { charge: { body: { amount: number } } };
  chat: { say: { body: { text: string } }; typing: { body: boolean } };
  [room: `doc-${string}`]: { edit: { body: number[] } };
}

const me = await connect<App>();
declare const id: string;
(await me.publish('chat/lobby', 'say', { text: 'hi' })).position satisfies string | undefined;
await me.publish(`chat/${id}`, 'typing', true, { delivery: 'transient' });
await me.publish(`doc-${id}`, 'edit', [1]);
// @ts-expect-error: wrong body
await me.publish('chat/lobby', 'say', { text: 1 });
// @ts-expect-error: another room's event
await me.publish(`chat/${id}`, 'edit', [1]);
// @ts-expect-error: a publication cannot wait for a service
await me.publish('chat/lobby', 'typing', true, { delivery: 'persistent' });

await me.join('chat/lobby', {
  events: { say: ({ text }, { body }) => text.trim() + body.text, '*': () => {} },
  info: { colour: 'teal' },
  onMembers: (members) => members.map(({ info }) => info?.colour.trim()),
});
// @ts-expect-error: no such event
await me.join('chat/lobby', { events: { sya: () => {} } });
// @ts-expect-error: the listener takes the wrong body
await me.join('chat/lobby', { events: { typing: (_body: string) => {} } });

for (const message of await me.history(`chat/${id}`)) {
  if (message.event === 'say') message.body.text satisfies string;
  else message.body satisfies boolean;
  // @ts-expect-error: it may be another event
  message.body.text satisfies string;
}

// With no contract, a listener may say what its body is.
await (await connect()).join('any', { events: { say: (body: { text: string }) => body.text } });
