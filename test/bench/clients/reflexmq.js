// Each pattern connects its clients and resolves to the function that sends one id.
import { connect } from 'reflexmq';
import { orders } from '../bodies.js';

const transient = { delivery: 'transient' };

/** Connects the receivers, and resolves to the sender. */
async function connectAll({ url, workload, driver, bodies }) {
  const { schema, idOf } = bodies;
  for (let stop = 0; stop < workload.receivers; stop++) {
    const receive = (body) => void driver.arrived(idOf(body), stop);
    const echo = (body) => {
      driver.arrived(idOf(body), stop);
      return body;
    };
    const order = { schema, concurrency: workload.concurrency, handler: workload.pattern === 'rpc' ? echo : receive };
    await connect({ servers: url, name: 'receiver', events: { order } });
  }
  return connect({ servers: url });
}

export async function oneway(setup) {
  const sender = await connectAll(setup);
  const { make } = setup.bodies;
  return (id) => sender.send('receiver', 'order', make(id), transient);
}

export async function fanout(setup) {
  const sender = await connectAll(setup);
  const { make } = setup.bodies;
  return (id) => sender.broadcast('receiver', 'order', make(id), transient);
}

export async function rpc(setup) {
  const sender = await connectAll(setup);
  const { make, idOf } = setup.bodies;
  const answered = (reply) => setup.driver.arrived(idOf(reply), 1);
  return (id) => sender.request('receiver', 'order', make(id)).then(answered);
}

export async function durable(setup) {
  const sender = await connectAll(setup);
  const { make } = setup.bodies;
  return (id) => sender.send('receiver', 'order', make(id)).then(setup.driver.confirmed);
}

/** Resolves to a function that says whether the connection has stayed open. */
export async function idle({ url, name }) {
  const service = await connect({ servers: url, name, events: { order: { schema: orders.schema, handler() {} } } });
  let open = true;
  service.on('state', ({ is }) => (open &&= is === 'open'));
  return () => open;
}
