import assert from 'node:assert/strict';
import { fileURLToPath } from 'node:url';
import { createClientAsync } from 'soap';
import { useRig } from '../support/rig.js';
import { call, echoRoute, get } from './support.js';

const SOAP_11 = 'http://schemas.xmlsoap.org/soap/envelope/';
const envelope = (content, header = '', namespace = SOAP_11) =>
  `<s:Envelope xmlns:s="${namespace}" xmlns:i="http://www.w3.org/2001/XMLSchema-instance">` +
  `<s:Header>${header}</s:Header><s:Body><Order xmlns="urn:orders">${content}</Order></s:Body></s:Envelope>`;

describe('SOAP through the gateway', () => {
  const rig = useRig();
  const start = async (handler = (body) => body) => {
    await rig.server({ routes: [{ ...echoRoute, path: '/soap', soapAction: 'urn:order' }] });
    return rig.receiver('desk', 'job', { handler });
  };
  const post = (raw, headers) =>
    call(rig.main, '/soap', { raw, headers: { 'content-type': 'text/xml', soapaction: '"urn:order"', ...headers } });

  for (const version of ['1.1', '1.2']) {
    it(`serves the soap client over ${version}, with replies and faults`, async () => {
      await start(({ item }) => (item === 'none' ? Promise.reject(new Error('no <stock>')) : { count: 2, item }));
      const client = await createClientAsync(fileURLToPath(new URL('orders.wsdl', import.meta.url)), {
        endpoint: `http://127.0.0.1:${rig.main.port}/soap`,
        forceSoap12Headers: version === '1.2',
      });
      const order = (item) => client.OrderAsync({ item }, { proxy: false });
      assert.deepEqual((await order(['tea & <milk>', 'é😀']))[0], { count: 2, item: ['tea & <milk>', 'é😀'] });
      const { root, response } = await order(['none']).then(assert.fail, (error) => error);
      const { Fault } = root.Envelope.Body;
      assert.equal(response.status, 500);
      assert.equal(Fault.faultcode ?? Fault.Code.Value, version === '1.1' ? 'soap:Server' : 'soap:Receiver');
      assert.match(JSON.stringify(Fault), /no <stock>.*HANDLER_FAILED/);
    });
  }

  it('serves operations that share an action, with the replies that their contract names', async () => {
    const route = { ...echoRoute, path: '/soap', soapAction: '' };
    const soapReply = { name: 'Receipt', namespace: 'urn:receipts', qualified: false };
    await rig.server({
      routes: [route, { ...route, soapElement: 'Order', soapReply }, { ...route, path: '/one', soapElement: 'Order' }],
    });
    await rig.receiver('desk', 'job', {
      handler: (_, { headers }) => ({ called: `${headers['soap.namespace']} ${headers['soap.element']}` }),
    });
    const headers = { 'content-type': 'text/xml', soapaction: '""' };
    const receipt = /<m:Receipt xmlns:m="urn:receipts"><called>urn:orders Order<\/called><\/m:Receipt>/;
    assert.match((await post(envelope(''), headers)).raw, receipt);
    const later = await post(envelope(''), { ...headers, prefer: 'respond-async' });
    assert.match((await get(rig.main, later.headers.location, { prefer: 'wait=30' })).raw, receipt);

    const raw = envelope('').replaceAll('Order', 'Cancel');
    assert.match((await post(raw, headers)).raw, /<CancelResponse xmlns="urn:orders"><called>urn:orders Cancel</);
    const unknown = await call(rig.main, '/one', { raw, headers });
    assert.deepEqual([unknown.status, /no route for the SOAP element.*Cancel/.test(unknown.raw)], [404, true]);
    await assert.rejects(rig.server({ routes: [{ ...echoRoute, soapReply }] }), /needs a "soapAction"/);
  });

  it('writes numbers in full, with no exponent', async () => {
    const numbers = [1e-7, -1.2345e-10, 1e21, 0.1, 1.7976931348623157e308, 5e-324];
    await start(() => ({ n: numbers }));
    const written = (await post(envelope(''))).raw.match(/(?<=<n>)[-\d.]+(?=<)/g);
    assert.deepEqual(written.slice(0, 4), ['0.0000001', '-0.00000000012345', `1${'0'.repeat(21)}`, '0.1']);
    assert.deepEqual(written.map(Number), numbers);
  });

  it('maps XML to values and back without loss', async () => {
    const desk = await start();
    const content =
      '<a>1</a><a i:nil="true"/><b unit="k&#10;g"> 2&#13;\u2028\uFFFD</b><c><![CDATA[<!DOCTYPE>]]><!-- <x> --></c><__proto__/>';
    const { raw } = await post(`\uFEFF<?xml version="1.0" encoding="UTF-8"?>${envelope(content)}`);
    await post(raw);
    const expected = { a: ['1', null], b: { '@unit': 'k\ng', '#text': ' 2\r\u2028\uFFFD' }, c: '<!DOCTYPE>' };
    for (const { body } of await desk.got.take(2)) assert.deepEqual(body, { ...expected, ['__proto__']: '' });
  });

  it('refuses what it cannot read safely, and passes none of it on', async () => {
    const desk = await start();
    const attributes = Array.from({ length: 65 }, (_, index) => ` a${index}=""`).join('');
    const refusals = [
      [`<!DOCTYPE s [<!ENTITY e "x">]>${envelope('&e;')}`, 500, /soap:Client.*DOCTYPE/],
      [envelope('&e;'), 500, /not well-formed/],
      [envelope('<a></b>'), 500, /not well-formed/],
      [envelope('<a>&#0;</a>'), 500, /does not allow|not well-formed/],
      [envelope('text<a/>'), 500, /mixes text/],
      [envelope(`<a${attributes}/>`), 500, /64 attributes/],
      [envelope('<a>'.repeat(70) + '</a>'.repeat(70)), 413, /64 levels/],
      [envelope('<a/>'.repeat(20_001)), 413, /20000 elements/],
      [envelope(' '.repeat(600_000)), 413, /gateway\.xmlBytes/],
      [`<?xml version="1.0" encoding="ISO-8859-1"?>${envelope('')}`, 415, /UTF-8/],
      [envelope('', '', 'urn:other'), 500, /soap:VersionMismatch/],
      [envelope('', '<Login s:mustUnderstand="1"/>'), 500, /soap:MustUnderstand/],
    ];
    for (const [raw, status, why] of refusals) {
      const answer = await post(raw);
      assert.match(answer.raw, why);
      assert.equal(answer.status, status, `${why}`);
    }
    assert.equal((await post(envelope(''), { soapaction: 'urn:other' })).status, 404);
    assert.equal((await call(rig.main, '/soap', { body: 1 })).status, 415);
    assert.equal((await post(envelope('', '<Hop s:mustUnderstand="1" s:actor="urn:other"/>'))).status, 200);
    assert.equal(desk.got.all.length, 1);
  });

  it('fails a reply that XML cannot carry', async () => {
    const replies = [{ 'a b': 1 }, { a: '\0' }, { a: '\ud800' }, { a: [[1]] }, { '@xmlns': 'urn:x' }];
    await start(({ which }) => replies[which]);
    for (const which of replies.keys())
      assert.match((await post(envelope(`<which>${which}</which>`))).raw, /soap:Server.*reply\..*XML cannot carry/);
  });

  it('answers at the result URL as it would have answered the call', async () => {
    await start(() => 42);
    const { status, headers } = await post(envelope(''), { prefer: 'respond-async' });
    assert.equal(status, 202);
    const later = await get(rig.main, headers.location, { prefer: 'wait=15' });
    assert.match(later.raw, /<OrderResponse xmlns="urn:orders"><result>42<\/result>/);
    assert.equal(later.raw, (await post(envelope(''))).raw);
    assert.equal((await get(rig.main, headers.location.replace('=Order', '=%3Cb%3E'))).status, 400);
  });
});
