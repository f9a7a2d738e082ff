// The names that a fragment in the manual may use without declaring them.
import type * as client from 'reflexmq';
import type * as server from 'reflexmq/server';
import type * as testing from 'reflexmq/testing';

declare global {
  const connect: typeof client.connect;
  const createServer: typeof server.createServer;
  const tryReflex: typeof testing.tryReflex;
  const assert: typeof import('node:assert/strict');
  const http: typeof import('node:http');

  const admin: client.Service, service: client.Service, shop: client.Service;
  const events: NonNullable<client.ConnectOptions['events']>;
  const routes: NonNullable<NonNullable<Parameters<typeof server.createServer>[0]>['routes']>;

  // For the comparison with Socket.IO.
  const io: import('socket.io').Server, socket: import('socket.io-client').Socket;

  // The reader's own values and functions.
  const cartId: string, secret: string;
  const body: object, item: object, order: object, pages: object[];
  function add(...args: unknown[]): unknown;
  function charge(body: unknown): Promise<unknown>;
  function render(...args: unknown[]): unknown;
  function report(error: unknown): void;
  function save(value: unknown): unknown;
  function serve(...args: unknown[]): void;
}
