import type { ClusterServer, CopyLocation, JobStatus, ServerStatus, Service } from '../../sdk/index.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { withoutSecrets } from '../../sdk/protocol/servers-list.js';
import { clientFlags, ignoring, withService } from './client.js';
import { defineCommand } from './command.js';
import { jsonLine, show } from './output.js';
import { facts, paragraphs, table } from './table.js';
import { ago, duration, nameOf, profileText, reasonText, receiversText } from './words.js';

export const status = defineCommand({
  summary: 'Show how the server and its cluster are, or where one message is',
  operands: '[ID]',
  notes: ['Without ID, it exits with 1 while the server cannot serve.'],
  flags: clientFlags,
  example: 'reflexmq status "$(reflexmq send billing charge null)"',

  run: (flags, [id]) =>
    withService(flags, (service) => (id === undefined ? showServer(flags, service) : showMessage(flags, service, id))),
});

async function showServer(flags: { json?: boolean }, service: Service): Promise<void> {
  const [server, cluster] = await Promise.all([service.admin('server', {}), service.admin('servers', {})]);
  const url = withoutSecrets(service.server.url);
  await show(flags, { ...server, url, cluster }, () => paragraphs(serverLines(server, url), clusterLines(cluster)));
  if (server.problem !== undefined) throw new Error(`the server cannot serve for now: ${server.problem}`);
}

function serverLines(server: ServerStatus, url: string): string[] {
  const { totals, latency } = server;
  return facts({
    Server: `${server.name}, role ${server.role}, at ${url}`,
    Version: server.version,
    Store: server.store,
    Up: duration(server.uptimeMs),
    Connections: server.connections,
    Services: server.services,
    Mail: `${server.waiting} waiting, ${server.running} running, ${server.deadLetters} dead`,
    Damaged: server.damagedRows > 0 ? `${server.damagedRows} of the store's rows. The log names them.` : undefined,
    'Since start': Object.entries(totals)
      .map(([outcome, count]) => `${count} ${outcome}`)
      .join(', '),
    Latency: latency && `p50 ${latency.p50Ms.toFixed(1)}ms, p99 ${latency.p99Ms.toFixed(1)}ms`,
  });
}

function clusterLines(cluster: ClusterServer[]): string[] {
  return table(cluster, undefined, {
    SERVER: ({ name }) => name,
    ROLE: ({ role }) => role,
    URL: ({ url }) => url,
    STATE: ({ draining, partitions }) => (draining ? 'draining' : partitions.length > 0 ? 'active' : 'spare'),
    PARTITIONS: ({ partitions }) => partitions.length,
  });
}

/** A user sees its own jobs, and an administrator every message, so either answer is enough. */
async function showMessage(flags: { json?: boolean }, service: Service, id: string): Promise<void> {
  const job = await service.status(id).catch(ignoring('NOT_FOUND', 'FORBIDDEN'));
  const copies = (await service.admin('locate', { id }).catch(job && ignoring('FORBIDDEN'))) ?? [];
  if (job === undefined && copies.length === 0) {
    const ends = 'It was acknowledged, cleared or purged, was transient and failed, or was never accepted here.';
    throw new ReflexError('NOT_FOUND', `the message ${id} is not waiting, running or dead. ${ends}`);
  }
  await show(flags, { id, job, copies }, () => paragraphs(messageFacts(id, job, copies[0]), copyLines(copies)));
}

function messageFacts(id: string, job: JobStatus | undefined, copy: CopyLocation | undefined): string[] {
  return facts({
    Id: id,
    From: copy && nameOf(copy.from),
    Accepted: copy && ago(copy.acceptedAt),
    Job: job?.state === 'done' ? `done. For its reply: reflexmq result ${id}` : job?.state,
    Progress: job?.progress === undefined ? undefined : jsonLine(job.progress),
    Error: job?.error && reasonText(job.error),
  });
}

function copyLines(copies: CopyLocation[]): string[] {
  return table(copies, undefined, {
    STATE: ({ state }) => state,
    TO: ({ to }) => profileText(to),
    EVENT: ({ event }) => event,
    SERVICE: ({ service }) => service && nameOf(service),
    SERVER: ({ server }) => server,
    WHY: why,
  });
}

function why(copy: CopyLocation): string {
  if (copy.reason !== undefined) return reasonText(copy.reason);
  if (copy.dueAt !== undefined) return `attempt ${copy.attempt} is due in ${duration(copy.dueAt - Date.now())}`;
  if (copy.state === 'running') return `attempt ${copy.attempt} is not acknowledged yet`;
  if (copy.state === 'held') return 'its orderKey, its session or a reflex holds it back';
  if (copy.state === 'seed') return 'it is kept for services that are yet to come';
  if (copy.refused) return 'the schema of every service that matches refuses it';
  return copy.candidates === 0 && !copy.inactive ? 'no service takes it' : `receivers: ${receiversText(copy)}`;
}
