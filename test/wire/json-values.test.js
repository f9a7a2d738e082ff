import assert from 'node:assert/strict';
import { fromJson, parseCalls, toJson } from '../../dist/server/transport/json.js';

describe('values in JSON', () => {
  it('never rounds an integer, wherever it stands', () => {
    for (let spaces = 0; spaces < 40; spaces++)
      for (const before of ['0', '123456789012345', '0.12345678901234567', '"12345678901234567890"']) {
        const around = (number) => `[${before},${' '.repeat(spaces)}${number}]`;
        assert.throws(() => fromJson(around('9007199254740993')), { code: 'INVALID_BODY' });
        assert.equal(parseCalls(around('-9007199254740993.0'))[1], -Infinity);
        assert.deepEqual(fromJson(around('9007199254740991')), [JSON.parse(before), Number.MAX_SAFE_INTEGER]);
      }
  });

  it('takes only base64 for bytes', () => {
    for (const $bytes of ['QQ==', 'QR==']) assert.deepEqual(fromJson(JSON.stringify({ $bytes })), Uint8Array.of(65));
    for (const $bytes of [
      'QQ',
      'QQ-_',
      'QQ Q',
      'QQ==QQ==',
      'Q===',
      'QQQ\u0151',
      'QQQ\u00d1',
      'Q=Q=',
      '====',
      'QQQQ=',
      1,
    ])
      assert.throws(() => fromJson(JSON.stringify({ $bytes })), { code: 'INVALID_ARGUMENT' });
  });

  it('writes what stands beside bytes as JSON.stringify does', () => {
    const rest = { 'a"': [undefined, '', {}, []], gone: undefined, at: new Date(0), $ref: '\ud800' };
    assert.equal(
      toJson([Uint8Array.of(0, 65, 0).subarray(1, 2), { $bytes: 1 }, rest]),
      JSON.stringify([{ $bytes: 'QQ==' }, { $$bytes: 1 }, rest]),
    );
  });
});
