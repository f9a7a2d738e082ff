// Keeps messages in flight and accounts for each. Every system runs this same code, in Node and in a browser.
const STALL_MS = 20_000;

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

function doubled(array) {
  const larger = new array.constructor(array.length * 2);
  larger.set(array);
  return larger;
}

export class Driver {
  /** Set by the system under test: sends the message with this id. */
  send;
  /** Called with each id that has reached all its stops, before the next is sent. */
  onCompleted;
  // Ids go on from run to run, so that a late duplicate is still seen.
  #sent = 0;
  #completed = 0;
  #confirmed = 0;
  #stops;
  #inFlight;
  #durable;
  #freedByConfirmation;
  #seen;
  #stopsReached = new Uint16Array(1024);
  #sending = false;
  #closedLoop = true;
  #latencies;
  #startOf;
  #sentAt = 0;
  #onDrained;

  constructor({ pattern, receivers, inFlight, stops, untilHandled }) {
    // A stop is a place that each id must reach once: every receiver, and for a request the requester too.
    this.#stops = stops ?? (pattern === 'rpc' ? 2 : receivers);
    this.#inFlight = inFlight;
    this.#durable = pattern === 'durable';
    this.#freedByConfirmation = this.#durable && !untilHandled;
    this.#seen = new Uint8Array(this.#stopsReached.length * this.#stops);
  }

  arrived(id, stop) {
    const slot = id * this.#stops + stop;
    if (id >= this.#sent || this.#seen[slot] !== 0) return this.#refuse(id, slot);
    this.#seen[slot] = 1;
    if (++this.#stopsReached[id] < this.#stops) return;
    this.#completed++;
    this.onCompleted?.(id);
    this.#latencies?.push(performance.now() - this.#startOf(id));
    this.#advance(!this.#freedByConfirmation);
  }

  /** The sender has its answer, which is the last stop. */
  answered = (id) => this.arrived(id, this.#stops - 1);

  /** A durable send is in flight until it is confirmed, or with `untilHandled` until it arrives. */
  confirmed = () => {
    this.#confirmed++;
    this.#advance(this.#freedByConfirmation);
  };

  /** Keeps `inFlight` messages under way for `durationMs`, and ends when all that was sent has arrived. */
  run(durationMs) {
    this.#closedLoop = true;
    this.#latencies = this.#inFlight === 1 ? [] : undefined;
    this.#startOf = () => this.#sentAt;
    return this.#timed(durationMs, () => {
      // A timer, so that no clock is read for each message.
      setTimeout(() => {
        this.#sending = false;
        this.#advance(false);
      }, durationMs);
      for (let n = 0; n < this.#inFlight; n++) this.#sendNext();
    });
  }

  /** Sends `rate` messages a second whatever comes back. Latency counts from when each was due, so a stall hides nothing. */
  runAt(rate, durationMs) {
    const [first, start] = [this.#sent, performance.now()];
    const end = first + Math.ceil((rate * durationMs) / 1000);
    this.#closedLoop = false;
    this.#latencies = [];
    this.#startOf = (id) => start + ((id - first) * 1000) / rate;
    const sendDue = () => {
      const now = performance.now();
      while (this.#sent < end && this.#startOf(this.#sent) <= now) this.#sendNext();
      // Not a timer, which would add up to a millisecond to each.
      if (this.#sent < end) setImmediate(sendDue);
      else this.#sending = false;
    };
    return this.#timed(durationMs, sendDue);
  }

  async #timed(durationMs, begin) {
    const before = this.#sent;
    this.#sending = true;
    const stalled = setTimeout(() => {
      const unconfirmed = this.#durable ? ` and ${this.#sent - this.#confirmed} were never confirmed` : '';
      abandon(`of ${this.#sent} messages, ${this.#sent - this.#completed} never arrived${unconfirmed}`);
    }, durationMs + STALL_MS);
    const start = performance.now();
    await new Promise((resolve) => {
      this.#onDrained = resolve;
      begin();
    });
    const seconds = (performance.now() - start) / 1000;
    clearTimeout(stalled);
    const sorted = this.#latencies && Float64Array.from(this.#latencies).sort();
    const percentilesUs = sorted && [0.5, 0.99, 0.999].map((share) => sorted[Math.floor(sorted.length * share)] * 1000);
    return { messages: this.#sent - before, seconds, percentilesUs };
  }

  #advance(placeIsFree) {
    if (this.#sending) {
      if (placeIsFree && this.#closedLoop) this.#sendNext();
    } else if (this.#completed === this.#sent && (!this.#durable || this.#confirmed === this.#sent)) this.#onDrained();
  }

  #sendNext() {
    if (this.#sent === this.#stopsReached.length) {
      this.#stopsReached = doubled(this.#stopsReached);
      this.#seen = doubled(this.#seen);
    }
    if (this.#inFlight === 1) this.#sentAt = performance.now();
    this.send(this.#sent++);
  }

  #refuse(id, slot) {
    abandon(this.#seen[slot] === 1 ? `id ${id} arrived twice` : `id ${id} arrived but was never sent`);
  }
}

/** Voids the run. It does not throw, because a client library would catch that in a handler and carry on. */
export function abandon(reason) {
  if (!globalThis.process) return reportError(new Error(reason));
  console.error(reason);
  process.exit(1);
}
