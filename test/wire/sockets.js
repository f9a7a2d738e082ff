// Clients that share no code with the SDK.
import { once } from 'node:events';
import { JSONRPCClient, JSONRPCServer, JSONRPCServerAndClient } from 'json-rpc-2.0';
import WebSocket from 'ws';
import { Arrivals } from '../support/rig.js';

/** An open WebSocket with its `frames`, its TCP `stream`, and `closed`, which resolves to the close code. */
export async function openSocket(rig, subprotocol, options) {
  const socket = new WebSocket((rig.main ?? (await rig.server())).url, subprotocol, options);
  const frames = new Arrivals();
  const closed = new Promise((resolve) => socket.on('close', resolve));
  socket.on('message', (data, binary) => frames.push(binary ? data : JSON.parse(data)));
  socket.on('upgrade', (response) => (socket.stream = response.socket));
  rig.later(() => socket.terminate());
  await once(socket, 'open');
  return Object.assign(socket, { frames, closed });
}

/** A `json-rpc-2.0` peer. `onMessage` answers deliveries, and `notices` has the rest. */
export async function openRpc(rig, onMessage) {
  const socket = await openSocket(rig);
  const client = new JSONRPCClient((payload) => socket.send(JSON.stringify(payload)));
  const rpc = new JSONRPCServerAndClient(new JSONRPCServer({ errorListener() {} }), client);
  const notices = new Arrivals();
  if (onMessage) rpc.addMethod('message', onMessage);
  for (const method of ['services', 'undeliverable', 'cancel', 'closing'])
    rpc.addMethod(method, (params) => notices.push({ method, ...params }));
  socket.on('message', (data) => void rpc.receiveAndSend(JSON.parse(data)));
  return Object.assign(rpc, { socket, notices });
}
