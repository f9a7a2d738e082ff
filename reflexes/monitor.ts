import { open } from 'node:fs/promises';
import { resolve } from 'node:path';
import { finished } from 'node:stream/promises';
import { type DeclaredService, defineReflex, type Envelope, type Hooks, type Peer } from 'reflexmq/reflex';

const MAX_UNWRITTEN_BYTES = 8 * 1024 * 1024;

// Each names its fields one by one, so that no token, header or body slips in.
const ofPeer = ({ address, user, namespace }: Peer) => ({ address, user, namespace });
const ofService = ({ id, name, user, machine, namespace, events = {} }: DeclaredService) => ({
  id,
  name,
  user,
  machine,
  namespace,
  events: Object.keys(events),
});
const ofMessage = ({ id, event, to, from, delivery, namespace }: Envelope) => ({
  id,
  event,
  to,
  from,
  delivery,
  namespace,
});

export default defineReflex({
  options: {
    type: 'object',
    properties: {
      file: { type: 'string' },
      messages: { type: 'boolean', default: false },
      bodies: { type: 'boolean', default: false },
    },
  },
  async setup({ options, log, metrics, server }) {
    const file =
      options.file === undefined
        ? undefined
        : (await open(resolve(server.configFolder, options.file), 'a', 0o600)).createWriteStream();
    file?.on('error', (error) => log.error({ reason: error.message }, 'the audit file cannot be written'));
    let dropped = 0;

    function record(audit: string, fields: object): void {
      if (file === undefined) return log.info({ audit, ...fields }, audit);
      if (file.destroyed || file.writableLength > MAX_UNWRITTEN_BYTES) {
        dropped++;
        return metrics.count('dropped');
      }
      file.write(`${JSON.stringify({ time: new Date(), audit, ...fields, droppedBefore: dropped || undefined })}\n`);
      dropped = 0;
    }

    const messageHooks: Hooks = {
      onAccept: (message) =>
        record('accepted', { message: ofMessage(message), body: options.bodies ? message.body : undefined }),
      onSettle: (message, settlement) => record('settled', { message: ofMessage(message), ...settlement }),
    };
    return {
      onJoin: (service, peer) => record('registered', { service: ofService(service), peer: ofPeer(peer) }),
      onDisconnect: (service, { code, message }) =>
        record('disconnected', { service: ofService(service), code, reason: message }),
      onRefuse: ({ operation, reason, peer, message }) =>
        record('refused', {
          operation,
          code: reason.code,
          reason: reason.message,
          peer: ofPeer(peer),
          message: message && ofMessage(message),
        }),
      ...(options.messages || options.bodies ? messageHooks : {}),
      dispose: () => (file === undefined || file.destroyed ? undefined : finished(file.end())),
    };
  },
});
