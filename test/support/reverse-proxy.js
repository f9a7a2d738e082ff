import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import { write } from '../gateway/support.js';

export const CLIENT = '198.51.100.7';

/** Serves `server` under /mq, and says that every client is at CLIENT. */
export async function startReverseProxy(rig, server, { strips = true, tls } = {}) {
  const forward = ({ method, url, headers }) => ({
    method,
    url: strips ? url.slice('/mq'.length) || '/' : url,
    headers: { ...headers, 'x-forwarded-for': [headers['x-forwarded-for'] ?? [], CLIENT].flat().join(', ') },
  });
  const proxy = (tls ? createSecureServer(tls) : createServer()).on('request', (incoming, response) => {
    const { url: path, ...options } = forward(incoming);
    const relay = (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers));
    incoming.pipe(request({ host: '127.0.0.1', port: server.port, agent: false, path, ...options }, relay));
  });
  proxy.on('upgrade', (incoming, socket) => {
    const { url, headers } = forward(incoming);
    const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
    const upstream = write(server, `GET ${url} HTTP/1.1\r\n${lines.join('')}\r\n`);
    socket
      .on('error', () => {})
      .pipe(upstream)
      .pipe(socket);
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  rig.later(() => proxy.close());
  const { port } = proxy.address();
  return { port, url: `${tls ? 'wss' : 'ws'}://127.0.0.1:${port}/mq` };
}
