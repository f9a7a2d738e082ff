import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import * as config from '../../dist/server/config/index.js';
import { reflexesSchema, serverSchema } from '../../dist/server/config/schemas.js';
import { generate } from '../../scripts/generate.js';
import { useScratch } from '../support/scratch.js';

const { checkOptions, defaultLimits, readReflexesConfig, readServerConfig, reflexesConfigOf } = config;
const refusal = (message) => ({ code: 'INVALID_CONFIG', message });

describe('configuration', () => {
  const { path, write } = useScratch();
  const variables = { MQ_TEST_PORT: '7700', MQ_TEST_FLAG: 'true', MQ_TEST_SECRET: 'hunter2' };
  before(() => Object.assign(process.env, variables));
  after(() => Object.keys(variables).forEach((name) => delete process.env[name]));

  const server = (text, overrides = {}) => (write({ 'server.json': text }), readServerConfig(path(), overrides));
  const reflexes = (text) => (write({ 'reflexes.json': text }), readReflexesConfig(path()));

  describe('server.json', () => {
    it('has defaults when it is missing, but its folder must exist', async () => {
      const defaults = {
        name: 'main',
        role: 1,
        host: '127.0.0.1',
        port: 7600,
        data: resolve('data'),
        cluster: { leaseMs: 3000, partitions: 12 },
        allowAnonymous: false,
        origins: [],
        hosts: [],
        heartbeatMs: 10_000,
        shutdownMs: 10_000,
        metricServices: ['*'],
        logLevel: 'info',
        limits: defaultLimits,
        direct: [],
        pools: [],
        links: {},
        routes: [],
        gateway: {
          calls: 10_000,
          bufferBytes: 256 * 2 ** 20,
          receiveMs: 30_000,
          xmlBytes: 2 ** 19,
          idleMs: 60_000,
          keepAliveMs: 75_000,
        },
        basePath: '',
        trustProxy: [],
      };
      assert.deepEqual(await readServerConfig(undefined, {}), defaults);
      assert.deepEqual(await readServerConfig(path(), {}), defaults);
      await assert.rejects(readServerConfig(path('nope'), {}), refusal(/nope: there is no such folder/));
    });

    it('may have a byte-order mark, CRLF, comments and trailing commas', async () => {
      const { port, data } = await server('\ufeff{\r\n// note\r\n\t"port": 1, /* more */ "data": "mail",\r\n}');
      assert.deepEqual([port, data], [1, path('mail')]);
    });

    it('takes every form of database URL', async () => {
      for (const store of [
        'postgres://mq:a%2Fb@[::1]:5432/mq',
        'postgresql://mq@/mq?host=/run/pg',
        'postgres:///mq?user=a@b',
      ])
        assert.equal((await server(JSON.stringify({ store }))).store, store);
    });

    it('yields to overrides, which are checked too', async () => {
      const overrides = { port: 0, name: undefined, data: 'here', limits: { services: 2, bodyBytes: undefined } };
      const { port, name, data, limits } = await server('{"port":1,"name":"a","limits":{"bodyBytes":5}}', overrides);
      assert.deepEqual([port, name, data], [0, 'a', resolve('here')]);
      assert.deepEqual(limits, { ...defaultLimits, services: 2, bodyBytes: 5 });
      await assert.rejects(server('{}', { port: NaN }), refusal(/^server settings: "port" must be a whole number/));
    });

    it('normalises origins and hosts', async () => {
      const { origins, hosts, host } = await server(`{"host": "[::1]", "hosts": ["MQ.example.com:80", "::1"],
        "origins": ["HTTPS://App.example.com:443/", "capacitor://localhost"]}`);
      assert.deepEqual(origins, ['https://app.example.com', 'capacitor://localhost']);
      assert.deepEqual([host, hosts], ['::1', ['mq.example.com', '[::1]']]);
    });

    it('takes text, numbers and booleans from the environment', async () => {
      const { port, allowAnonymous, name, role } = await server(`{"port": "\${MQ_TEST_PORT}", "role": "\${MQ_NONE:-3}",
        "allowAnonymous": "\${MQ_TEST_FLAG}", "name": "\${MQ_TEST_PORT}$\${x}"}`);
      assert.deepEqual([port, allowAnonymous, name, role], [7700, true, '7700${x}', 3]);
    });

    for (const [line, expected] of [
      ['"prot": 1', /unknown key "prot". Did you mean "port"\?/],
      ['"limits": {"bodybytes": 1}', /"limits.bodybytes". Did you mean "bodyBytes"/],
      ['"__proto__": {}', /unknown key "__proto__"/],
      ['"name": "main "', /must not start or end with a space/],
      ['"name": "main\\u0000"', /control character/],
      ['"store": "mysql://mq:hunter2@db/mq"', /"store" must be a postgres:/],
      ['"store": "postgres://mq:hunter2/x@db/mq"', /write \/ as %2F/],
      ['"store": "postgres://mq:12#hunter2@db/mq"', /# as %23/],
      ['"store": "postgres://mq:12?hunter2@db/mq"', /\? as %3F/],
      ['"store": "postgres://mq:hunter2@db/mq "', /no space around it/],
      ['"cluster": {"leasems": 1}', /Did you mean "leaseMs"/],
      ['"role": 2', /"role" is given twice/],
      ['"port": "80"', /"port" must be a whole number, written without quotes/],
      ['"port": "${MQ_TEST_SECRET}"', /"port" must be a whole number/],
      ['"port": 70000', /"port" must be <= 65535/],
      ['"name": "${MQ_TEST_SECRT}"', /MQ_TEST_SECRT is not set.*did you mean MQ_TEST_SECRET/],
      ['"name": "${hunter2"', /a variable is written/],
      ['"name": hunter2', /double quotes/],
      ['"logLevel": "hunter2"', /must be one of "debug"/],
      ['"origins": ["localhost:3000"]', /"origins\[0\]" must be an origin/],
      ['"hosts": ["*.example.com"]', /no wildcard/],
      ['"host": "localhost:80"', /no scheme or port/],
      ['"data": "C:\\mail"', /backslash/],
    ]) {
      it(`gives the line and the fix for ${line}`, async () => {
        await assert.rejects(server(`{\r\n"role": 1,\r\n${line}\r\n}`), ({ code, message }) => {
          assert.equal(code, 'INVALID_CONFIG');
          assert.ok(message.startsWith(`${path('server.json')}:3: `), message);
          assert.match(message, expected);
          assert.doesNotMatch(message, /hunter2/);
          return true;
        });
      });
    }
  });

  describe('reflexes.json', () => {
    it('tells a missing file from an empty list, and refuses an empty file', async () => {
      const missing = await readReflexesConfig(path('config'));
      assert.deepEqual([missing.found, missing.reflexes, missing.directory], [false, [], path('reflexes')]);
      assert.equal((await reflexes('{}')).found, true);
      await assert.rejects(reflexes(' // soon\n'), refusal(/:1: the file is empty/));
    });

    it('refuses a repeated name and a mistyped key, also in code', async () => {
      await assert.rejects(reflexes('{"reflexes":[{"use":"a"},\n{"use":"a"}]}'), refusal(/:2: two entries are named/));
      assert.throws(
        () => reflexesConfigOf([{ use: 'a' }, { use: 'b', name: 'a' }], '.'),
        refusal(/^reflexes\[1\]: two/),
      );
      assert.throws(() => reflexesConfigOf([{ uses: 'a' }], '.'), refusal(/Did you mean "use"/));
    });

    it('converts variables in options by the schema of the reflex, and locates mistakes', async () => {
      const read = await reflexes('{"reflexes":[{"use":"a","options":{\n"n":["${MQ_TEST_PORT}"]}}]}');
      const locate = (place) => read.locate(['reflexes', 0, 'options', ...place]);
      const check = (type) =>
        checkOptions({ properties: { n: { items: { type } } } }, read.reflexes[0].options, locate);
      assert.deepEqual(check('integer'), { n: [7700] });
      assert.deepEqual(check('string'), { n: ['7700'] });
      assert.throws(() => check('boolean'), refusal(/reflexes.json:2: "n\[0\]" must be true or false/));
    });
  });

  describe('options', () => {
    const schema = { type: 'object', properties: { word: { type: 'string', default: 'spam' } } };
    const check = (schema, options) => checkOptions(schema, options, () => 'here');

    it('get their defaults in a copy', () => {
      assert.deepEqual(check(schema, Object.freeze({})), { word: 'spam' });
      assert.deepEqual(check(schema, undefined), { word: 'spam' });
    });

    it('must be listed, unless the schema says otherwise or there is none', () => {
      assert.throws(() => check(schema, { wrod: 'a' }), refusal(/Did you mean "word"/));
      assert.equal(check({ ...schema, additionalProperties: true }, { other: 1 }).other, 1);
      assert.deepEqual(check({ allOf: [schema] }, { word: 'a' }), { word: 'a' });
      assert.deepEqual(check(undefined, { check }), { check });
    });

    it('are told every branch of a choice', () => {
      const choice = { properties: { n: { anyOf: [{ type: 'integer' }, { const: 'all' }] } } };
      assert.throws(
        () => check(choice, { n: true }),
        refusal('here: "n" must be a whole number, or "n" must be "all".'),
      );
    });

    it('are not blamed for a broken schema', () => {
      assert.throws(() => check({ type: 'objct' }, {}), refusal(/the options schema is not valid/));
    });
  });

  describe('shipped files', () => {
    it('load', async () => {
      assert.equal((await readServerConfig('config', {})).data, resolve('data'));
      assert.equal((await readReflexesConfig('config')).directory, resolve('reflexes'));
    });

    it('are current', async () => {
      for (const [file, text] of await generate()) {
        assert.ok(readFileSync(file, 'utf8') === text, `${file} is stale: run node scripts/generate.js`);
      }
    });

    it('document every key', () => {
      const page = readFileSync('docs/reference/configuration.md', 'utf8');
      const entry = reflexesSchema.properties.reflexes.items;
      for (const { properties } of [serverSchema, reflexesSchema, entry, entry.properties.match]) {
        for (const key of Object.keys(properties)) assert.ok(page.includes(`\`${key}\``), key);
      }
    });
  });
});
