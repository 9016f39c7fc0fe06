/* Decodes the blocks of HDF5's LZ4 and bitshuffle-LZ4 filters. Builds as CUDA and as OpenCL 1.2.
 *
 * One work-group (on a GPU, one warp) takes one block. All its lanes read the same token, so they branch
 * together, and they share the copying. The host has checked that each block's ranges lie inside the
 * buffers; everything read from the block itself is checked here.
 *
 * Set when building:
 *   LANES    threads in a work-group
 *   ELEMENT  bytes in a shuffled element: 1, 2, 4 or 8
 *   WINDOW   bytes of on-chip memory that a block is decoded into, or 0 if blocks are too large for that
 */
#ifdef __OPENCL_VERSION__
#define KERNEL __kernel
#define GLOBAL __global
#define ON_CHIP __local
#define ON_CHIP_POINTER __local
#define LANE ((u32)get_local_id(0))
#define GROUP get_group_id(0)
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
typedef ulong u64;
#else
#define KERNEL extern "C" __global__
#define GLOBAL
#define ON_CHIP __shared__
#define ON_CHIP_POINTER
#define LANE threadIdx.x
#define GROUP blockIdx.x
#define SYNC() __syncwarp() /* LANES is at most 32 */
typedef unsigned long long u64;
#endif
#if LANES == 1
#undef SYNC
#define SYNC()
#endif

typedef unsigned char u8;
typedef unsigned int u32;
#if ELEMENT == 1
typedef u8 element;
#elif ELEMENT == 2
typedef unsigned short element;
#elif ELEMENT == 4
typedef u32 element;
#else
typedef u64 element;
#endif

enum { COPY, LZ4, LZ4_UNSHUFFLE };

KERNEL void decode_blocks(GLOBAL const u8 *data, GLOBAL const u64 *table, GLOBAL u8 *out, GLOBAL u8 *scratch,
                          GLOBAL u32 *corrupt) {
  GLOBAL const u64 *row = table + 5 * (u64)GROUP;
  GLOBAL const u8 *source = data + row[0];
  GLOBAL u8 *target = out + row[2];
  const u32 stored = (u32)row[1], size = (u32)row[3], mode = (u32)row[4], lane = LANE;
#if WINDOW
  ON_CHIP u8 on_chip[WINDOW];
  ON_CHIP_POINTER u8 *window = on_chip;
#else
  GLOBAL u8 *window = mode == LZ4_UNSHUFFLE ? scratch + row[2] : target;
#endif

  /* There is no early return: every lane must reach every SYNC. */
  u32 at = 0, done = 0, bad = 0, more = mode != COPY;
  while (more) {
    u32 token = 0, offset = 1, next;
    u64 literals = 0, match = 0;
    bad = at >= stored;
    if (!bad) token = source[at++];
    literals = token >> 4;
    for (next = literals == 15 ? 255 : 0; next == 255 && at < stored; literals += next) next = source[at++];
    bad |= next == 255 || literals > stored - at || literals > size - done;
    if (bad) literals = 0;
    for (u32 i = lane; i < (u32)literals; i += LANES) window[done + i] = source[at + i];
    at += (u32)literals;
    done += (u32)literals;

    more = !bad && at < stored; /* The last sequence has literals only. */
    if (more && stored - at < 2) bad = 1;
    if (more && !bad) {
      offset = source[at] | (u32)source[at + 1] << 8;
      at += 2;
      match = (token & 15) + 4;
      for (next = match == 19 ? 255 : 0; next == 255 && at < stored; match += next) next = source[at++];
      bad = next == 255 || offset == 0 || offset > done || match > size - done;
    }
    if (bad) match = more = 0;
    /* A match reads only bytes from before it, repeating them if it is longer than its offset. So one SYNC
     * here orders it after these literals and after the previous match. */
    SYNC();
    if (offset == 1 && match) {
      const u8 value = window[done - 1];
      for (u32 i = lane; i < (u32)match; i += LANES) window[done + i] = value;
    } else if (offset >= match) {
      for (u32 i = lane; i < (u32)match; i += LANES) window[done + i] = window[done - offset + i];
    } else {
      for (u32 i = lane; i < (u32)match; i += LANES) window[done + i] = window[done - offset + i % offset];
    }
    done += (u32)match;
  }
  bad |= mode != COPY && done != size;
  if (lane == 0) corrupt[GROUP] = bad;
  SYNC();

  /* The block is 8 * ELEMENT rows of `columns` bytes; row 8b + k has bit k of byte b of each element.
   * Transposing each 8 x 8 square of bits in place leaves byte b of element 8c + j in row 8b + j, column c. */
  const u32 columns = mode == LZ4_UNSHUFFLE && !bad ? size / (8 * ELEMENT) : 0;
  for (u32 b = 0; b < ELEMENT; b++) {
    for (u32 c = lane; c < columns; c += LANES) {
      u64 x = 0, t;
      for (u32 k = 0; k < 8; k++) x |= (u64)window[(8 * b + k) * columns + c] << (8 * k);
      if (x == 0) continue; /* the high bytes of most detector counts */
      t = (x ^ (x >> 7)) & 0x00AA00AA00AA00AAUL, x ^= t ^ (t << 7);
      t = (x ^ (x >> 14)) & 0x0000CCCC0000CCCCUL, x ^= t ^ (t << 14);
      t = (x ^ (x >> 28)) & 0x00000000F0F0F0F0UL, x ^= t ^ (t << 28);
      for (u32 j = 0; j < 8; j++) window[(8 * b + j) * columns + c] = (u8)(x >> (8 * j));
    }
  }
  SYNC();

  /* Neighboring lanes write neighboring elements, so the stores coalesce. */
  for (u32 e = lane; e < 8 * columns; e += LANES) {
    element value = 0;
    for (u32 b = 0; b < ELEMENT; b++) value |= (element)window[(8 * b + (e & 7)) * columns + (e >> 3)] << (8 * b);
    ((GLOBAL element *)target)[e] = value;
  }
  if (mode == COPY)
    for (u32 i = lane; i < size; i += LANES) target[i] = source[i];
#if WINDOW
  if (mode == LZ4 && !bad)
    for (u32 i = lane; i < size; i += LANES) target[i] = window[i];
#endif
}
