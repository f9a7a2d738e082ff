// Sends one message through the reflexes of a config folder, and exits with 7 once they have failed so many times.
import { setImmediate } from 'node:timers/promises';
import { createServer } from 'reflexmq/server';

const [config, failures] = process.argv.slice(2);
const server = await createServer({ config, data: `${config}/data`, listen: false });
await (await server.connect()).send('anybody', 'x').catch(() => {});
while (server.reflexes()[0].failures < Number(failures)) await setImmediate();
process.exit(7);
