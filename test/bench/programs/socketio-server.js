// Relays between Socket.IO clients, with the settings that its guides to performance and memory give.
import { createServer } from 'node:http';
import { Server } from 'socket.io';

const http = createServer();
const io = new Server(http, { transports: ['websocket'], perMessageDeflate: false, maxHttpBufferSize: 2 ** 24 });
io.engine.on('connection', (raw) => (raw.request = null));

// For one addressee, its socket is quicker than its room.
const sockets = new Map();
io.on('connection', (socket) => {
  const { room } = socket.handshake.auth;
  socket.on('broadcast', (to, body) => io.to(to).emit('order', body));
  if (room) {
    sockets.set(room, socket);
    void socket.join(room);
    return;
  }
  socket.on('send', (to, body) => sockets.get(to).emit('order', body));
  socket.on('request', (to, body, reply) => sockets.get(to).emit('order', body, reply));
});

http.listen(0, '127.0.0.1', () => {
  console.log(JSON.stringify({ msg: 'listening', url: `ws://127.0.0.1:${http.address().port}` }));
});
