import assert from 'node:assert/strict';
import { readServerConfig } from '../../dist/server/config/index.js';
import { ampleFrameBytes } from '../../dist/server/config/limits.js';
import { fitLimits } from '../../dist/server/config/machine-limits.js';

const MiB = 1024 * 1024;
const GiB = 1024 * MiB;

describe('limits that are not set', () => {
  it('promise half of a 512 MB container at most, and still pass the largest frame', () => {
    const limits = fitLimits({}, false, { heapBytes: 4 * GiB, memoryBytes: 512 * MiB });
    const { residentBytes, outputBytes, inputBytes, routeBytes, cacheBytes } = limits;
    assert.ok(residentBytes + outputBytes + inputBytes + routeBytes + cacheBytes <= 256 * MiB);
    assert.ok(limits.memoryBytes + limits.idempotencyBytes + limits.registrationBytes < residentBytes);
    assert.ok(limits.socketBytes >= ampleFrameBytes(limits));
  });

  it('follow the heap where that is the smaller, and those that are set', () => {
    const machine = { heapBytes: 200 * MiB, memoryBytes: 64 * GiB };
    assert.equal(fitLimits({}, false, machine).residentBytes, 100 * MiB);
    const limits = fitLimits({ residentBytes: 10 * MiB, cacheBytes: GiB }, false, machine);
    assert.deepEqual([limits.memoryBytes, limits.cacheBytes], [5 * MiB, GiB]);
  });

  it("leave the embedded store to its disk, and bound a cluster's", async () => {
    const storeBytesOf = async (settings) => (await readServerConfig(undefined, settings)).limits.storeBytes;
    assert.equal(await storeBytesOf({}), 1024 * GiB);
    assert.equal(await storeBytesOf({ store: 'postgres://localhost/mail' }), 8 * GiB);
  });
});
