/** The first byte of an encoded value. Below `ShortText` it is the integer itself. */
export const enum Tag {
  /** ASCII only. Plus the length, 0 to 63. */
  ShortText = 0x80,
  Null = 0xc0,
  False = 0xc1,
  True = 0xc2,
  Int32 = 0xc3,
  Float64 = 0xc4,
  Utf8 = 0xc5,
  /** Carries a lone surrogate, which UTF-8 cannot, and is quicker for short text, as it needs no check. */
  Utf16 = 0xc6,
  Bytes = 0xc7,
  Array = 0xc8,
  /** All the keys in one block, then the values: both ends recognise a block they have seen and skip its keys. */
  Object = 0xc9,
  /** No body at all. Only at the top. */
  Absent = 0xca,
}

export const MAX_SHORT_TEXT = 63;
export const MAX_BODY_DEPTH = 256;
export const TOO_DEEP = `nested deeper than ${MAX_BODY_DEPTH} levels (limits.bodyDepth at its most)`;
/** Calls and stored records wrap a body in a few levels of their own. */
export const MAX_WRAPPED_DEPTH = MAX_BODY_DEPTH + 8;
