// A loopback TCP proxy that breaks its links on demand.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';

const HOST = '127.0.0.1';
const portOf = (target) => (typeof target === 'number' ? target : Number(new URL(target).port));

/** One direction of a link. Once dropped it carries nothing, not even the news that `from` has closed. */
function carry(from, to) {
  const lane = {
    dropped: false,
    drop() {
      lane.dropped = true;
      from.unpipe(to).resume();
    },
  };
  from.setNoDelay(true).pipe(to, { end: false });
  from.on('error', () => {});
  from.on('close', () => lane.dropped || to.destroySoon());
  // A pipe pauses its source when the destination goes, and a paused socket never sees its own end.
  to.on('close', () => from.resume());
  return lane;
}

function openLink(client, port) {
  const server = connect(port, HOST);
  const toServer = carry(client, server);
  const toClient = carry(server, client);
  return {
    client,
    closed: Promise.all([client, server].map((socket) => new Promise((resolve) => socket.on('close', resolve)))),
    isDamaged: () => toServer.dropped || toClient.dropped,
    drop(direction) {
      if (direction !== 'toClient') toServer.drop();
      if (direction !== 'toServer') toClient.drop();
    },
    cut() {
      client.destroy();
      server.destroy();
    },
  };
}

/** `target` is a loopback port, or a URL with one. Without a target, connections are refused until `retarget`. */
export async function startProxy(target) {
  const links = new Set();
  let targetPort = target === undefined ? undefined : portOf(target);
  let newLinks = 'carry';
  let accepted = 0;

  const listener = createServer((client) => {
    accepted++;
    // Reset rather than not listened for, so that nothing else can take the port meanwhile.
    if (newLinks === 'refuse' || targetPort === undefined) return void client.on('error', () => {}).resetAndDestroy();
    const link = openLink(client, targetPort);
    if (newLinks === 'drop') link.drop('both');
    links.add(link);
    void link.closed.then(() => links.delete(link));
  });
  await once(listener.listen(0, HOST), 'listening');
  const { port } = listener.address();

  const proxy = {
    port,
    url: `ws://${HOST}:${port}`,

    /** Links with at least one side open. */
    get links() {
      return links.size;
    },

    /** Connection attempts so far, refused ones included. */
    get accepted() {
      return accepted;
    },

    /** Closes both sides of every link. */
    cut() {
      for (const link of links) link.cut();
    },

    /** Present links lose their traffic without closing: `'both'` ways, `'toServer'` or `'toClient'`. */
    halfOpen(direction = 'both') {
      if (!['both', 'toServer', 'toClient'].includes(direction)) throw new Error(`Unknown direction: ${direction}`);
      for (const link of links) link.drop(direction);
    },

    /** Closes the client's side of every link, while to the server it still looks open. */
    cutClientSide() {
      for (const link of links) {
        link.drop('both');
        link.client.destroy();
      }
    },

    /** Resets new connections until `heal`. Present links go on. */
    refuse() {
      newLinks = 'refuse';
    },

    /** Present links, and new ones until `heal`, lose all their traffic without closing. */
    blackhole() {
      newLinks = 'drop';
      proxy.halfOpen();
    },

    /** New connections work again. Half-open links are cut, because a stream that has lost bytes cannot go on. */
    heal() {
      newLinks = 'carry';
      for (const link of links) if (link.isDamaged()) link.cut();
    },

    /** Where new connections go. */
    retarget(next) {
      targetPort = next === undefined ? undefined : portOf(next);
    },

    async close() {
      const closed = new Promise((resolve) => listener.close(resolve));
      proxy.cut();
      await closed;
    },
  };
  return proxy;
}
