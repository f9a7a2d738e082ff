import type { Dial } from '../transport/socket.js';
import type { Disk } from './disk.js';

/** All that differs between Node and browsers. `#platform` resolves to one of the two. */
export interface Platform {
  /** The default for a declaration's `machine`. */
  machine: string | undefined;
  dial: Dial;
  /** Bytes that need not be zeroed. */
  allocate(size: number): Uint8Array;
  readUtf8(bytes: Uint8Array, start: number, end: number): string;
  /** Little-endian. A lone surrogate stays as it is. */
  readUtf16(bytes: Uint8Array, start: number, end: number): string;
  /** Raw DEFLATE, with nothing kept between calls. `inflate` never makes more than `size` bytes. */
  deflate(bytes: Uint8Array): Uint8Array;
  inflate(bytes: Uint8Array, size: number): Uint8Array;
  /** Runs `task` once the current task and the promise callbacks that it set off are done. */
  afterTask(task: () => void): void;
  /** Runs `task` once the input that has come by now is handled too. */
  afterTurn(task: () => void): void;
  /** Compiles a function of one parameter. Absent in browsers, where a content security policy may forbid it. */
  compile: ((parameter: string, source: string) => unknown) | undefined;
  /** The bytes at a location that is not an http(s) URL. */
  readLocal(location: string): Promise<Uint8Array | Response>;
  /** Tells when the page goes into the browser's back/forward cache, and when it is back. Returns how to stop. */
  watchPage?(onFreeze: () => void, onThaw: () => void): () => void;
  /** The option of `outbox` that holds the location for `openDisk`. */
  diskOption: 'directory' | 'indexedDB';
  openDisk(location: string, create: boolean): Promise<Disk | undefined>;
}
