import { DirectPort } from './direct/port.js';
import { requestDirectly } from './direct/request.js';
import { asWorker } from './node-worker.js';

/** What browsers do without. It is apart from `#platform` because it is built on the protocol, which is built on that. */
export const nodeOnly: Partial<{
  asWorker: typeof asWorker;
  openDirectPort: typeof DirectPort.open;
  requestDirectly: typeof requestDirectly;
}> = {
  asWorker,
  openDirectPort: DirectPort.open,
  requestDirectly,
};
