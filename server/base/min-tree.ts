/** Neighbours in a row, up to but not including `to`. */
export interface Run {
  readonly from: number;
  readonly to: number;
}

/** A fixed row of numbers that finds its lowest after any change, in the time of a few array reads. */
export class MinTree {
  /** Each holds the lower of its two children, at twice its index and the next. The row itself is the second half. */
  readonly #nodes: Float64Array;
  readonly #firstLeaf: number;
  /** Each hidden node, after its value. */
  readonly #hidden: number[] = [];

  constructor(values: readonly number[]) {
    this.#firstLeaf = 2 ** Math.ceil(Math.log2(values.length));
    this.#nodes = new Float64Array(2 * this.#firstLeaf).fill(Infinity);
    values.forEach((value, index) => this.set(index, value));
  }

  get lowest(): number {
    return this.#nodes[1]!;
  }

  set(index: number, value: number): void {
    this.#setNode(this.#firstLeaf + index, value);
  }

  /** The index of the first lowest value from `start` on, going round at the end. */
  lowestFrom(start: number): number {
    const { lowest } = this;
    const nodes = this.#nodes;
    let node = this.#firstLeaf + start;
    if (this.#hidden.length > 0)
      for (let above = node; above > 0; above >>= 1) if (nodes[above] === Infinity) node = above;
    // Past the last leaf this climbs to 0, and so comes to the root.
    for (; nodes[node] !== lowest; node++) while (node & 1) node >>= 1;
    while (node < this.#firstLeaf) node = nodes[2 * node] === lowest ? 2 * node : 2 * node + 1;
    return node - this.#firstLeaf;
  }

  /** Has a run count as Infinity until `reveal`. None of it may be set meanwhile, or be hidden by a shorter run. */
  hide({ from, to }: Run): void {
    for (let low = this.#firstLeaf + from, high = this.#firstLeaf + to; low < high; low >>= 1, high >>= 1) {
      if (low & 1) this.#hideNode(low++);
      if (high & 1) this.#hideNode(--high);
    }
  }

  reveal(): void {
    const hidden = this.#hidden;
    for (let node; (node = hidden.pop()) !== undefined;) this.#setNode(node, hidden.pop()!);
  }

  #hideNode(node: number): void {
    this.#hidden.push(this.#nodes[node]!, node);
    this.#setNode(node, Infinity);
  }

  #setNode(node: number, value: number): void {
    const nodes = this.#nodes;
    for (; node > 0 && nodes[node] !== value; node >>= 1) {
      nodes[node] = value;
      if (node > 1) value = Math.min(value, nodes[node ^ 1]!);
    }
  }
}
