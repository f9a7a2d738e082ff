// Uses a server in every way that starts a timer, a watcher or a child, then closes it and does not call exit().
import { connect } from 'reflexmq';
import { createServer } from 'reflexmq/server';

const [config, data] = process.argv.slice(2);
const server = await createServer({ config, data, port: 0, logLevel: 'silent' });
const inside = await server.connect({ name: 'echo', events: { say: { handler: (body) => body }, later: {} } });
const outside = await connect({ servers: server.url, key: 'outside', events: { later: {} } });
await outside.request('echo', 'say', 1);
await outside.request('clock', 'now', {});
await outside.send('echo', 'later', 1, { delayMs: 3_600_000, ttlMs: 7_200_000, idempotencyKey: 'a' });
void inside.get({}, { timeoutMs: 3_600_000 }).catch(() => {});
await (await fetch(`${server.url.replace('ws', 'http')}/healthz`)).text();
await outside.close();
await server.close();
console.log('closed');
