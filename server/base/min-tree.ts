/** A fixed row of numbers that finds its lowest after any change, in the time of a few array reads. */
export class MinTree {
  /** Each holds the lower of its two children, at twice its index and the next. The row itself is the second half. */
  readonly #nodes: Float64Array;
  readonly #firstLeaf: number;

  constructor(values: readonly number[]) {
    this.#firstLeaf = 2 ** Math.ceil(Math.log2(values.length));
    this.#nodes = new Float64Array(2 * this.#firstLeaf).fill(Infinity);
    values.forEach((value, index) => this.set(index, value));
  }

  get lowest(): number {
    return this.#nodes[1]!;
  }

  set(index: number, value: number): void {
    const nodes = this.#nodes;
    for (let node = this.#firstLeaf + index; node > 0 && nodes[node] !== value; node >>= 1) {
      nodes[node] = value;
      if (node > 1) value = Math.min(value, nodes[node ^ 1]!);
    }
  }

  /** The index of the first lowest value from `start` on, going round at the end. */
  lowestFrom(start: number): number {
    const { lowest } = this;
    const nodes = this.#nodes;
    let node = this.#firstLeaf + start;
    // Past the last leaf this climbs to 0, and so comes to the root.
    for (; nodes[node] !== lowest; node++) while (node & 1) node >>= 1;
    while (node < this.#firstLeaf) node = nodes[2 * node] === lowest ? 2 * node : 2 * node + 1;
    return node - this.#firstLeaf;
  }
}
