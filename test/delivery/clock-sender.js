import { connect } from 'reflexmq';

const service = await connect(JSON.parse(process.argv[2]));
process.on('message', async ({ send }) => {
  if (send === undefined) return;
  service.send(...send).catch(({ code }) => console.log(`failed ${code}`));
  if (send[3].ttlMs === undefined) await service.saved();
  process.send('sent');
});
console.log('connected');
