import { Fifo } from '../../sdk/base/fifo.js';
import { Span } from '../../sdk/protocol/bytes.js';
import type { Answerer, Neighbour, TunnelEnd, TunnelEvents } from './link.js';

const LEFT_OUT = Span.of(new Uint8Array(0));

/** A server as its own neighbour. Frames cross in memory, each way in order and never at once. */
export function selfLink(answerer: Answerer): Neighbour {
  return {
    open(opening, near) {
      const [outward, inward] = [new Fifo<Span>(), new Fifo<Span>()];
      const farEnd = endTo(() => near, inward, outward);
      const far = answerer.accept(opening, farEnd);
      return endTo(() => far, outward, inward);
    },
    call: (request) => answerer.answer(request),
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
