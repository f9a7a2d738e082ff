import { duration, record, type Schema, text, word } from './shapes.js';
import type { HttpRoute, WebConfig } from './web.js';

export const METHODS = ['GET', 'POST', 'PUT', 'PATCH', 'DELETE'] as const;

const MiB = 2 ** 20;
export const gatewayLimits = {
  calls: [10_000, 'The number of HTTP calls in progress. More get 429.'],
  bufferBytes: [256 * MiB, 'The size of the bodies of all HTTP calls in progress. More get 429.'],
  receiveMs: [
    30_000,
    'How long the body of a call may take to arrive (then it gets 408), and how long its answer may go unread.',
  ],
  xmlBytes: [MiB / 2, 'The size of one SOAP envelope. A larger one gets 413.'],
  idleMs: [
    60_000,
    'The HTTP calls of one user share an internal connection. This is how long it is kept while unused.',
  ],
  // Longer than proxies keep an idle connection, or one would now and then send a call as the server closes it.
  keepAliveMs: [75_000, 'How long an idle HTTP socket stays open. Keep it above that of a proxy in front.'],
} as const;

const name = { ...word, maxLength: 256 };
const xmlName = { ...name, pattern: '^[A-Za-z_][\\w.-]*$' };
const routeKeys: Record<keyof HttpRoute, Schema> = {
  method: { enum: METHODS, default: 'POST', description: 'The HTTP method.' },
  path: { ...text, description: 'The path of the URL, such as /orders/:id.' },
  soapAction: { type: 'string', description: 'If set, the route takes SOAP calls with this action, and no JSON.' },
  soapElement: {
    ...xmlName,
    description: 'If set, the route takes only SOAP calls with this element in their Body.',
  },
  soapReply: {
    ...record({
      name: { ...xmlName, description: "Default: the name of the call's element, plus Response." },
      namespace: {
        type: 'string',
        pattern: '^[!-~]*$',
        maxLength: 256,
        description: "Default: that of the call's element.",
      },
      qualified: {
        type: 'boolean',
        description: "Whether its children are in its namespace. Default: as the call's are.",
      },
    }),
    description: 'The element of a SOAP reply.',
  },
  service: { ...name, description: 'The name of the service. Default: the path of the module, without its ending.' },
  room: { ...name, description: 'For the verb publish: the room, in which {id} stands for the path parameter :id.' },
  event: { ...name, description: 'The event. Default: the name of the export.' },
  module: { ...text, description: 'A file, relative to this one, that the server runs in a pool of workers.' },
  export: { ...name, description: 'The function of the module that handles the event. Default: its default export.' },
  verb: {
    enum: ['request', 'send', 'submit', 'broadcast', 'publish'],
    default: 'request',
    description: 'How the message is sent.',
  },
  timeoutMs: { ...duration, description: 'How long a request waits for its reply.' },
  aliveMs: {
    ...duration,
    minimum: 10,
    maximum: 3_600_000,
    description: 'How often the handler must give a sign of life.',
  },
  priority: { type: 'integer', minimum: 0, maximum: 9, description: 'The priority of the message. Higher goes first.' },
  headers: { type: 'array', items: word, default: [], description: 'HTTP headers that the handler gets.' },
  rawBody: { type: 'boolean', description: "true makes the message's body the bytes of the call, unparsed." },
};

export const webKeys: Record<keyof WebConfig, Schema> = {
  routes: {
    type: 'array',
    items: { ...record(routeKeys), required: ['path'] },
    default: [],
    description: 'The HTTP calls that become messages.',
  },
  gateway: {
    ...record(
      Object.fromEntries(
        Object.entries(gatewayLimits).map(([key, [value, description]]) => [
          key,
          { ...duration, default: value, description },
        ]),
      ),
    ),
    default: {},
    description: 'The limits of the HTTP gateway.',
  },
  tls: {
    ...record({
      cert: { ...text, description: 'A PEM file with the certificate and its chain, relative to this file.' },
      key: { ...text, description: 'A PEM file with the private key, relative to this file.' },
    }),
    required: ['cert', 'key'],
    description: 'Serves wss:// and https://. The files are read again when they change.',
  },
  basePath: {
    type: 'string',
    default: '',
    description: 'The prefix under which a reverse proxy serves this server, such as /mq.',
  },
  trustProxy: {
    type: 'array',
    items: word,
    default: [],
    description: 'The addresses or networks of reverse proxies whose X-Forwarded-For is believed, such as 127.0.0.1.',
  },
};
