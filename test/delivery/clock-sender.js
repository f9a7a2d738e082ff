import { connect } from 'reflexmq';

const service = await connect(JSON.parse(process.argv[2]));
process.on('message', ({ send }) => {
  if (send === undefined) return;
  service.send(...send).catch(({ code }) => console.log(`failed ${code}`));
  if (send[3].ttlMs === undefined) void service.saved().then(() => process.send('saved'));
  else process.send('sent');
});
console.log('connected');
