// What the cores share. Each work-group makes one block of BLOCK_M x BLOCK_N results. Neighbouring groups take
// neighbouring columns, so that they find the same rows of a in the cache.
//
// A product with few results and a long depth is split: the batch then counts parts of SPLIT_DEPTH steps, and another
// kernel adds up their sums.

typedef struct { int batch, m, n, first, end; } Block;

INLINE Block block_of_group(PARAMETERS) {
    const int group = get_group_id(0), band = OVER_BLOCKS_N(group), batch = OVER_BLOCKS_M(band);
    Block block = {batch, (band - batch * BLOCKS_M) * BLOCK_M, (group - band * BLOCKS_N) * BLOCK_N, 0, depth_of(batch)};
#ifdef SPLIT_DEPTH
    block.first = batch * SPLIT_DEPTH;
    block.end = min(block.end, block.first + SPLIT_DEPTH);
#endif
    return block;
}

// Rows and columns past the end repeat real ones, so that loading them needs no test. They come to the same results,
// which may be stored again: a branch would keep the loads of the fused work from overlapping. Rows are mirrored,
// since the cache serves many requests for one line one after another.
#define real_row(m) ((m) < ROWS ? (m) : max(2 * ROWS - 1 - (m), 0))
#define real_column(n) min(n, (COLUMNS - 1) & -WIDTH)
#define row_in(block, offset) row_at((block).batch, real_row((block).m + (int)(offset)))

#if PLAIN_A
#define a_or_zero(row, step, wanted) ((wanted) && is_inside(row, step) ? AT(load_a, row, step, true) : (AlongDepth)0)
#else
// Behind a branch, an accessor that does more than load would wait for each load in turn.
INLINE AlongDepth a_or_zero_(PARAMETERS, const Row row, const Step step, const bool wanted) {
    const bool inside = wanted && is_inside(row, step);
    const AlongDepth loaded = AT(load_a, row, step, inside);
    return inside ? loaded : (AlongDepth)0;
}
#define a_or_zero(row, step, wanted) a_or_zero_(ARGUMENTS, row, step, wanted)
#endif

// With HALF_ARITHMETIC, factors are halves, and so are the `partial` sums of at most 16 steps, which are then added up
// in float. One that overflows leaves its sum infinite or NaN. Otherwise the partial sums are the sums themselves.
#ifdef HALF_ARITHMETIC
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define Factor half
#define Factors half4
#define EACH_SUM UNROLL for (int i = 0; i < TILE_M; ++i) UNROLL for (int j = 0; j < TILE_N / 4; ++j)
#define BEGIN_PARTIAL half4 partial[TILE_M][TILE_N / 4]; EACH_SUM partial[i][j] = 0
#define END_PARTIAL EACH_SUM sums[i][j] += convert_float4(partial[i][j])
#define CHECK_SUMS EACH_SUM if (!all(isfinite(sums[i][j]))) REPORT(OVERFLOW)
#else
#define Factor Value
#define Factors Vector
#define partial sums
#define BEGIN_PARTIAL
#define END_PARTIAL
#define CHECK_SUMS
#endif
#define as_factors PASTE(convert_, Factors)
