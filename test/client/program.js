// A client in a process of its own. It never calls process.exit().
import { connect } from 'reflexmq';

const [role, json] = process.argv.slice(2);
const options = JSON.parse(json);

const roles = {
  async sender() {
    const service = await connect(options);
    process.on('message', (bodies) => {
      for (const body of bodies) service.send('worker', 'job', body).catch(() => {});
      void service.saved().then(() => console.log('saved'));
    });
    console.log('connected');
  },

  async receiver() {
    const handler = (body) => {
      console.log(`handled ${body}`);
      setImmediate(() => void service.saved().then(() => console.log(`saved ${body}`)));
    };
    const service = await connect({ ...options, name: 'worker', events: { job: { handler } } });
    console.log('connected');
  },

  async visitor() {
    try {
      const token = () => options.token;
      const service = await connect({ ...options, token, name: 'echo', events: { echo: { handler: (body) => body } } });
      await service.request('echo', 'echo', 1);
      await service.send('echo', 'echo', 2, { ttlMs: 600_000 });
      await service.watch({}, () => {});
      await service.close();
      console.log('closed');
    } catch (error) {
      console.log(error.code);
    }
  },
};

await roles[role]();
