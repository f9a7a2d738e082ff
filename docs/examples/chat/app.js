import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import { SignJWT } from 'jose';
import { createServer } from 'reflexmq/server';

// config/reflexes.json reads the same variable.
process.env.CHAT_SECRET ??= randomBytes(32).toString('hex');
const secret = Buffer.from(process.env.CHAT_SECRET);

const file = (type, path) => ({ type, content: readFileSync(new URL(path, import.meta.url)) });
const files = new Map([
  ['/', file('text/html', 'public/index.html')],
  ['/chat.css', file('text/css', 'public/chat.css')],
  ['/chat.js', file('text/javascript', 'public/chat.js')],
  ['/view.js', file('text/javascript', 'public/view.js')],
  ['/reflexmq.js', file('text/javascript', new URL(import.meta.resolve('reflexmq/browser.js')))],
]);

/** Believes the visitor. A real site takes the name from its session. */
async function login(name) {
  if (!/^[\w-]{1,20}$/.test(name)) return { status: 400, content: 'A name is 1 to 20 of a-z, A-Z, 0-9, _ and -.' };
  const token = new SignJWT().setProtectedHeader({ alg: 'HS256' }).setSubject(name).setExpirationTime('15m');
  return { content: await token.sign(secret) };
}

async function answer({ method, url }) {
  const [path, query] = url.split('?');
  if (method === 'POST' && path === '/login') return login(new URLSearchParams(query).get('name') ?? '');
  return files.get(path) ?? { status: 404, content: 'Not found' };
}

async function respond(request, response) {
  const { status = 200, type = 'text/plain', content } = await answer(request);
  response.writeHead(status, {
    'content-type': `${type}; charset=utf-8`,
    'content-security-policy': "default-src 'self'",
  });
  response.end(content);
}

const site = http.createServer((request, response) => void respond(request, response));
const mq = await createServer({ server: site, path: '/mq', config: 'config' });
const port = Number(process.env.PORT ?? 3000);
site.listen(port, '127.0.0.1', () => console.log(`Open http://127.0.0.1:${site.address().port}`));

for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => void mq.close().then(() => process.exit()));
