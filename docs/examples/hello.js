import { connect } from 'reflexmq';

const chat = await connect({
  name: 'chat',
  events: { say: { handler: ({ text }) => `heard: ${text}` } },
});
const visitor = await connect();

console.log(await visitor.request('chat', 'say', { text: 'hello' }));
console.log(await visitor.request('chat', 'say', { text: 'buy crypto' }).catch((error) => error.message));

await Promise.all([visitor.close(), chat.close()]);
