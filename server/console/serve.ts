import { readFile } from 'node:fs/promises';
import type { HttpHandler } from '../transport/port-services.js';

const FILES = new Map([
  ['/console/', ['index.html', 'text/html']],
  ['/console/console.js', ['console.js', 'text/javascript']],
  ['/console/console.css', ['console.css', 'text/css']],
  ['/console/icon.svg', ['icon.svg', 'image/svg+xml']],
  ['/console/licences.txt', ['licences.txt', 'text/plain']],
]);

const HEADERS = {
  'content-security-policy': [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ].join('; '),
  'x-content-type-options': 'nosniff',
  'referrer-policy': 'same-origin',
  'cache-control': 'no-cache',
};

/** Serves the console's files to anybody. They hold no data: the page is a client, and logs in as any other does. */
export const serveConsole: HttpHandler = ({ method }, response, path, prefix) => {
  const [file, type] = FILES.get(path) ?? [];
  if (file === undefined && path !== '/console' && (path !== '/' || method !== 'GET')) return false;
  const reply = (status: number, type: string, content: string | Buffer) => {
    if (!response.headersSent)
      response.writeHead(status, { ...HEADERS, 'content-type': `${type}; charset=utf-8` }).end(content);
  };
  if (method !== 'GET' && method !== 'HEAD') {
    response.setHeader('allow', 'GET, HEAD');
    reply(405, 'text/plain', 'This path takes GET.\n');
  } else if (file === undefined) {
    // Relative where it can be, as every link in the page is, so that a prefix works that only a proxy knows.
    const location = prefix === '' ? 'console/' : `${prefix}/console/`;
    response.setHeader('location', location);
    reply(302, 'text/plain', `This is a ReflexMQ server. Its console is at ${location}\n`);
  } else {
    readFile(new URL(`../../console/${file}`, import.meta.url)).then(
      (content) => reply(200, type!, content),
      () => reply(500, 'text/plain', 'The console is missing from this installation. Build or install it again.\n'),
    );
  }
  return true;
};
