// Keeps a fixed number of messages in flight and accounts for each. Both systems run this same code.
const STALL_MS = 20_000;

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

function doubled(array) {
  const larger = new Uint8Array(array.length * 2);
  larger.set(array);
  return larger;
}

export class Driver {
  /** Set by the system under test: sends the message with this id. */
  send;
  // Ids go on from run to run, so that a late duplicate is still seen.
  #sent = 0;
  #completed = 0;
  #confirmed = 0;
  #stops;
  #inFlight;
  #durable;
  #seen;
  #stopsReached = new Uint8Array(1 << 16);
  #sending = false;
  #latencies;
  #sentAt = 0;
  #onDrained;

  constructor({ pattern, receivers, inFlight }) {
    // A stop is a place that each id must reach once: every receiver, and for a request the requester too.
    this.#stops = pattern === 'rpc' ? 2 : receivers;
    this.#inFlight = inFlight;
    this.#durable = pattern === 'durable';
    this.#seen = new Uint8Array(this.#stopsReached.length * this.#stops);
  }

  arrived(id, stop) {
    const slot = id * this.#stops + stop;
    if (id >= this.#sent || this.#seen[slot] !== 0) this.#refuse(id, slot);
    this.#seen[slot] = 1;
    if (++this.#stopsReached[id] < this.#stops) return;
    this.#completed++;
    this.#latencies?.push(performance.now() - this.#sentAt);
    if (this.#durable) this.#checkDrained();
    else this.#sendNext();
  }

  /** A durable send is in flight until it is confirmed. */
  confirmed = () => {
    this.#confirmed++;
    this.#sendNext();
  };

  /** Sends for `durationMs`, and ends when all that was sent has arrived. */
  async run(durationMs) {
    const before = this.#sent;
    this.#latencies = this.#inFlight === 1 ? [] : undefined;
    this.#sending = true;
    // A timer, so that no clock is read for each message.
    setTimeout(() => (this.#sending = false), durationMs);
    const stalled = setTimeout(() => {
      const unconfirmed = this.#durable ? ` and ${this.#sent - this.#confirmed} were never confirmed` : '';
      abandon(`of ${this.#sent} messages, ${this.#sent - this.#completed} never arrived${unconfirmed}`);
    }, durationMs + STALL_MS);

    const cpuBefore = process.cpuUsage();
    const start = performance.now();
    await new Promise((resolve) => {
      this.#onDrained = resolve;
      for (let n = 0; n < this.#inFlight; n++) this.#sendNext();
    });
    const seconds = (performance.now() - start) / 1000;
    const { user, system } = process.cpuUsage(cpuBefore);
    clearTimeout(stalled);
    const latencyUs = this.#latencies && median(this.#latencies) * 1000;
    return { messages: this.#sent - before, seconds, cpuUs: user + system, latencyUs };
  }

  #sendNext() {
    if (!this.#sending) return this.#checkDrained();
    if (this.#sent === this.#stopsReached.length) {
      this.#stopsReached = doubled(this.#stopsReached);
      this.#seen = doubled(this.#seen);
    }
    if (this.#latencies) this.#sentAt = performance.now();
    this.send(this.#sent++);
  }

  #checkDrained() {
    if (this.#sending || this.#completed < this.#sent) return;
    if (!this.#durable || this.#confirmed === this.#sent) this.#onDrained();
  }

  #refuse(id, slot) {
    abandon(this.#seen[slot] === 1 ? `id ${id} arrived twice` : `id ${id} arrived but was never sent`);
  }
}

/** Voids the run. It exits, because a client library would catch a throw from a handler and carry on. */
export function abandon(reason) {
  console.error(reason);
  process.exit(1);
}
