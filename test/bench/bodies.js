// What is sent. Every body carries its id, and is cheap to make so that the driver does not set the pace.
import { randomBytes } from 'node:crypto';

// The lengths share no factor, so that neighbouring bodies differ in every field.
const customers = Array.from({ length: 1009 }, (_, n) => `customer-${10_000 + n * 83}`);
const skus = Array.from({ length: 251 }, (_, n) => `SKU-${(50_000 + n * 6007).toString(36).toUpperCase()}-${100 + n}`);
const cities = ['Amsterdam', 'Lisbon', 'Singapore', 'Toronto', 'Melbourne', 'Nairobi', 'Santiago'];

/** About 125 bytes as JSON. */
export const orders = {
  schema: {
    type: 'object',
    properties: {
      id: { type: 'integer' },
      customer: { type: 'string' },
      sku: { type: 'string' },
      city: { type: 'string' },
      quantity: { type: 'integer', minimum: 1 },
      price: { type: 'number' },
      express: { type: 'boolean' },
    },
    required: ['id', 'customer', 'sku', 'city', 'quantity', 'price', 'express'],
  },
  make: (id) => ({
    id,
    customer: customers[id % customers.length],
    sku: skus[id % skus.length],
    city: cities[id % cities.length],
    quantity: 1 + (id % 97),
    price: (1001 + (id % 49_999) * 2) / 100,
    express: id % 3 === 0,
  }),
  idOf: (body) => body.id,
};

function blocks(bytes, inFlight) {
  // A client may hold on to a buffer until it flushes, so none is written again while it is in flight.
  const ring = Array.from({ length: inFlight * 2 }, () => randomBytes(bytes));
  return {
    schema: { bytes: true },
    make(id) {
      const block = ring[id % ring.length];
      block.writeInt32LE(id);
      return block;
    },
    idOf: (block) => (block.length === bytes ? block[0] | (block[1] << 8) | (block[2] << 16) | (block[3] << 24) : -1),
  };
}

export const bodiesOf = ({ bytes, inFlight }) => (bytes ? blocks(bytes, inFlight) : orders);
