import pg from 'pg';
import { defineReflex } from 'reflexmq/reflex';

const MAX_CACHED = 10_000;

export default defineReflex({
  options: {
    type: 'object',
    properties: { database: { type: 'string' }, cacheMs: { type: 'integer', default: 60_000 } },
    required: ['database'],
  },
  setup({ options, log }) {
    const pool = new pg.Pool({
      connectionString: options.database,
      connectionTimeoutMillis: 2000,
      query_timeout: 2000,
    });
    pool.on('error', (error) => log.warn({ reason: error.message }, 'an idle connection broke'));
    const cache = new Map<string, { customer: object; until: number }>();

    async function find(id: string): Promise<object | undefined> {
      const cached = cache.get(id);
      if (cached && cached.until > Date.now()) return cached.customer;
      cache.delete(id);

      const { rows } = await pool.query('select name, tier from customers where id = $1', [id]);
      if (rows[0]) cache.set(id, { customer: rows[0], until: Date.now() + options.cacheMs });
      // A Map keeps its order, so the first key is the oldest.
      if (cache.size > MAX_CACHED) cache.delete(cache.keys().next().value!);
      return rows[0];
    }

    return {
      async onMessage({ body }) {
        const customer = typeof body?.customerId === 'string' && (await find(body.customerId));
        return customer ? { change: { body: { ...body, customer } } } : { reject: 'No such customer' };
      },
      dispose: () => pool.end(),
    };
  },
});
