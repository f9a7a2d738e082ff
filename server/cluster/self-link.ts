import { Fifo } from '../../sdk/base/fifo.js';
import { Span } from '../../sdk/protocol/bytes.js';
import type { LinkHandler, RemoteServer, TunnelEnd, TunnelEvents } from './link.js';

const LEFT_OUT = Span.of(new Uint8Array(0));

/** A server's link to itself. Frames cross in memory, each way in order and never at once. */
export function selfLink(handler: LinkHandler): RemoteServer {
  return {
    open(tunnelRequest, near) {
      const [outward, inward] = [new Fifo<Span>(), new Fifo<Span>()];
      const farEnd = endTo(() => near, inward, outward);
      const far = handler.accept(tunnelRequest, farEnd);
      return endTo(() => far, outward, inward);
    },
    call: (request) => handler.answer(request),
  };
}

function endTo(other: () => TunnelEvents, sent: Fifo<Span>, received: Fifo<Span>): TunnelEnd {
  return {
    send(frame) {
      const copy = Buffer.from(frame);
      queueMicrotask(() => other().onFrame(copy));
      return true;
    },
    close: (reason) => queueMicrotask(() => other().onClose(reason)),
    bodies: {
      put(body) {
        sent.push(body);
        return LEFT_OUT;
      },
      take: () => received.shift()!,
    },
  };
}
