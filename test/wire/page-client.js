// The binary encoding as docs/reference/protocol.md gives it, using nothing of the SDK.
const uint = (n) => (n < 128 ? [n] : [(n % 128) + 128, ...uint(Math.floor(n / 128))]);
const span = (bytes) => [...uint(bytes.length), ...bytes];
const fixed = (Type, n) => new Uint8Array(Type.of(n).buffer);

export function value(v) {
  if (v === null) return [0xc0];
  if (typeof v === 'boolean') return [v ? 0xc2 : 0xc1];
  if (typeof v === 'number') return [0xc4, ...fixed(Float64Array, v)];
  if (typeof v === 'string') return [0xc5, ...fixed(Uint32Array, Buffer.byteLength(v)), ...Buffer.from(v)];
  if (v instanceof Uint8Array) return [0xc7, ...span(v)];
  if (Array.isArray(v)) return [0xc8, ...uint(v.length), ...v.flatMap(value)];
  return [0xc9, ...span(Object.keys(v).flatMap(value)), ...Object.values(v).flatMap(value)];
}

export const record = {
  call: (id, method, params) => [1, ...uint(id), ...span(value([method, params]))],
  route: (slot, route) => [4, ...uint(slot), ...span(value(route))],
  message: (slot, seq, body) => [5, ...uint(slot), ...uint(seq), 0, 0, ...span(body)],
  reply: (tag, reply) => [6, ...uint(tag), ...span(value(reply))],
  ack: (tag, count) => [7, ...uint(tag), ...uint(count)],
};

class Input {
  at = 0;

  constructor(bytes) {
    this.bytes = bytes;
  }

  take = (size) => this.bytes.subarray(this.at, (this.at += size));
  span = () => new Input(this.take(this.uint()));

  uint() {
    const [byte] = this.take(1);
    return byte < 128 ? byte : byte - 128 + 128 * this.uint();
  }

  all(read) {
    const items = [];
    while (this.at < this.bytes.length) items.push(read(this));
    return items;
  }

  value() {
    const [tag] = this.take(1);
    if (tag < 0x80) return tag;
    if (tag < 0xc0) return this.take(tag - 0x80).toString();
    if (tag < 0xc3) return [null, false, true][tag - 0xc0];
    if (tag === 0xc3) return this.take(4).readInt32LE();
    if (tag === 0xc4) return this.take(8).readDoubleLE();
    if (tag < 0xc7) return this.take(this.take(4).readUInt32LE()).toString(tag === 0xc5 ? 'utf8' : 'utf16le');
    if (tag === 0xc7) return new Uint8Array(this.span().bytes);
    if (tag === 0xc8) return Array.from({ length: this.uint() }, () => this.value());
    if (tag === 0xc9) return Object.fromEntries(this.span().all((keys) => [keys.value(), this.value()]));
  }

  record() {
    const kind = ['', 'call', 'result', 'error', 'route', 'message', 'reply', 'ack', 'confirm', 'outcome'][
      this.take(1)[0]
    ];
    const number = this.uint();
    if (kind === 'confirm') return { kind, number };
    if (kind !== 'message') return { kind, number, value: this.span().value() };
    const [tag, seq, attempt, timeLeftMs] = [this.uint(), this.uint(), this.uint(), this.uint()];
    const [headers = {}] = this.span().all((input) => input.value());
    return { kind, number, tag, seq, attempt, timeLeftMs, headers, value: this.span().value() };
  }
}

/** Gives `onRecord` each record that comes, and returns a function that sends records in one frame. */
export function speak(socket, onRecord) {
  let received = 0;
  const send = (...records) => socket.send(Uint8Array.from([...uint(received), ...records.flat()]));
  socket.on('message', (frame) => {
    const input = new Input(frame);
    received++;
    input.uint();
    for (const one of input.all(() => input.record())) {
      if (one.kind === 'call' && one.value[0] === 'ping') send();
      else onRecord(one);
    }
  });
  return send;
}
