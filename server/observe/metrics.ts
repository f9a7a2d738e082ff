import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Registry } from 'prom-client';
import { ReflexError, toFailure } from '../../sdk/protocol/errors.js';
import { challengesFor, statusOf } from '../gateway/problems.js';
import type { Pools } from '../pools/pools.js';
import type { HttpHandler } from '../transport/port-services.js';
import { peerOf } from '../transport/peer.js';
import { familiesOf, type Family } from './families.js';
import type { Monitor } from './monitor.js';
import { ServiceMetrics } from './service-metrics.js';

const LATENCY_BUCKETS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600];

/** Serves `/metrics` for this one server. */
export class Metrics {
  readonly #latency = new LatencyHistogram();
  readonly #services: ServiceMetrics;

  constructor(
    readonly monitor: Monitor,
    readonly pools: Pools,
  ) {
    this.#services = new ServiceMetrics(monitor);
    monitor.host.stats.onFailure = (copy) => this.#services.countFailure(copy);
    monitor.host.stats.onLatency = (ms) => this.#latency.observe(ms / 1000);
  }

  readonly handle: HttpHandler = (request, response, path) => {
    if (path !== '/metrics') return false;
    if (request.method !== 'GET' && request.method !== 'HEAD')
      response.writeHead(405, { allow: 'GET, HEAD', 'content-type': 'text/plain' }).end('This path takes GET.\n');
    else void this.#answer(request, response);
    return true;
  };

  async #answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { access, broker } = this.monitor.host;
    const reply = (status: number, type: string, text: string) => {
      // An app that embeds the server may have answered meanwhile.
      if (response.headersSent) return;
      if (status === 401) response.setHeader('www-authenticate', challengesFor(request));
      response.writeHead(status, { 'content-type': type, 'cache-control': 'no-store' }).end(text);
    };
    try {
      const peer = await access.authenticate(peerOf(request));
      await access.require({ operation: 'metrics', permission: 'metrics', params: {} }, peer);
      if (peer.namespace !== '')
        throw new ReflexError('FORBIDDEN', 'metrics concern the whole server, and are closed to users in a namespace');
      const registry = await this.#gather();
      reply(200, registry.contentType, await registry.metrics());
    } catch (error) {
      if (!(error instanceof ReflexError)) broker.log.error({ err: error }, 'metrics cannot be gathered');
      const reason = toFailure(error);
      reply(statusOf(reason), 'text/plain; charset=utf-8', `${reason.code}: ${reason.message}\n`);
    }
  }

  /** A new registry each time, so that a reflex that is gone leaves no series behind. */
  async #gather(): Promise<Registry> {
    // Loaded here, so that a server that nobody scrapes never pays for it.
    const { AggregatorRegistry } = await import('prom-client');
    const families = [...(await familiesOf(this.monitor, this.pools)), ...this.#services.families()].flatMap(metricOf);
    const metrics = [this.#latency.metric(), ...families];
    return AggregatorRegistry.aggregate([metrics.map((metric) => ({ ...metric, aggregator: 'sum' }))]);
  }
}

function metricOf([name, help, given]: Family) {
  const series = typeof given === 'number' ? [[{}, given] as const] : given;
  // A reflex may set its metric to anything, which must not cost the others theirs.
  const values = series.flatMap(([labels, value]) => (Number.isFinite(value) ? { labels, value } : []));
  return values.length === 0 ? [] : { name, help, type: name.endsWith('_total') ? 'counter' : 'gauge', values };
}

class LatencyHistogram {
  readonly #buckets = LATENCY_BUCKETS.map((upTo) => ({ upTo, count: 0 }));
  #count = 0;
  #sum = 0;

  observe(seconds: number): void {
    for (const bucket of this.#buckets) if (seconds <= bucket.upTo) bucket.count++;
    this.#count++;
    this.#sum += seconds;
  }

  metric() {
    const name = 'reflexmq_latency_seconds';
    const part = (ending: string, value: number, labels = {}) => ({ metricName: `${name}_${ending}`, labels, value });
    const values = [
      ...this.#buckets.map(({ upTo, count }) => part('bucket', count, { le: upTo })),
      part('bucket', this.#count, { le: '+Inf' }),
      part('sum', this.#sum),
      part('count', this.#count),
    ];
    return { name, help: 'From acceptance to acknowledgement, for a sample of the copies.', type: 'histogram', values };
  }
}
