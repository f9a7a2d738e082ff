import assert from 'node:assert/strict';
import fc from 'fast-check';
import { Fifo } from '../../dist/sdk/base/fifo.js';

describe('a Fifo', () => {
  it('does as an array does, whether it runs empty often or grows long', () => {
    const burst = fc.record({ pushes: fc.nat(600), shifts: fc.nat(700) });
    const agrees = (bursts) => {
      const [fifo, array] = [new Fifo(), []];
      let next = 0;
      for (const { pushes, shifts } of bursts) {
        for (let n = 0; n < pushes; n++, next++) for (const list of [fifo, array]) list.push(next);
        for (let n = 0; n < shifts; n++) assert.equal(fifo.shift(), array.shift());
        assert.deepEqual([fifo.length, fifo.at(0), fifo.at(array.length)], [array.length, array[0], undefined]);
        assert.deepEqual(fifo.toArray(), array);
      }
      assert.deepEqual([fifo.drain(), fifo.length], [array, 0]);
    };
    fc.assert(fc.property(fc.array(burst), agrees), { seed: 9101 });
  });
});
