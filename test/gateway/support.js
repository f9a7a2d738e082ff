import { once } from 'node:events';
import { request } from 'node:http';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';

export const echoRoute = { path: '/echo', service: 'desk', event: 'job' };

/** Starts a call and leaves its body to the test. */
export function open({ port }, path, { method = 'POST', headers, agent = false } = {}) {
  const type = method === 'POST' ? { 'content-type': 'application/json' } : {};
  const outgoing = request({ host: '127.0.0.1', port, path, method, agent, headers: { ...type, ...headers } });
  const answer = once(outgoing, 'response').then(async ([response]) => {
    const raw = await text(response);
    const isJson = method !== 'HEAD' && response.headers['content-type'] === 'application/json';
    return { status: response.statusCode, headers: response.headers, raw, body: isJson ? JSON.parse(raw) : raw };
  });
  answer.catch(() => {});
  return Object.assign(
    outgoing.on('error', () => {}),
    { answer },
  );
}

/** One HTTP call. `body` is sent as JSON, and `raw` as it is. */
export function call(server, path, { body, raw = JSON.stringify(body), ...options } = {}) {
  return open(server, path, options).end(raw).answer;
}

export const get = (server, path, headers) => call(server, path, { method: 'GET', headers });

/** Writes `bytes` to a new socket. */
export function write({ port }, bytes) {
  const socket = connect(port, '127.0.0.1').on('error', () => {});
  socket.write(bytes);
  return socket;
}

export const aborted = ({ signal }) => (signal.aborted ? undefined : once(signal, 'abort'));

export const firstText = (socket) => once(socket, 'data').then(([chunk]) => chunk.toString());
