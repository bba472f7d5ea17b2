// The core for GPUs with local memory. A group stages STAGE_K steps of its block of a and b in local memory, and
// each work-item sums a tile of TILE_M x TILE_N in registers, from two or three vector reads a step. The next stage
// is fetched into registers while this one is summed.
//
// A small product cannot fill the device with blocks. Then SLICES teams of work-items share one block: each takes
// SLICE_K of a stage's steps, and they add up their tiles at the end.

#define ITEMS_M (BLOCK_M / TILE_M)
#define ITEMS_N (BLOCK_N / TILE_N)
#define TEAM (ITEMS_M * ITEMS_N)
#define STAGE_K (SLICES * SLICE_K)

// a is staged with m adjacent. The padding spreads the transposing writes over the banks.
#define A_PITCH (BLOCK_M / 4 + 1)
#define A_VECTORS (STAGE_K * A_PITCH)
#define STAGE_VECTORS (A_VECTORS + STAGE_K * BLOCK_N / 4)
#define SUM_VECTORS (SLICES > 1 ? SLICES * BLOCK_M * BLOCK_N / 4 : 0)

// How the group shares the fetching: each work-item keeps to one vector of k in a, and one of n in b.
#define A_ROWS_AT_ONCE (GROUP_SIZE / (STAGE_K / 4))
#define A_RUN (STAGE_K < 16 ? STAGE_K / 4 : 4)  // neighbours along k. More would write to the same banks.
#define A_FETCHES ((BLOCK_M + A_ROWS_AT_ONCE - 1) / A_ROWS_AT_ONCE)
#define B_ROWS_AT_ONCE (GROUP_SIZE / (BLOCK_N / 4))
#define B_FETCHES ((STAGE_K + B_ROWS_AT_ONCE - 1) / B_ROWS_AT_ONCE)
#define HAS_A_ROW(i) (BLOCK_M % A_ROWS_AT_ONCE == 0 || a_row + (i) * A_ROWS_AT_ONCE < BLOCK_M)
#define HAS_B_ROW(i) (STAGE_K % B_ROWS_AT_ONCE == 0 || b_row + (i) * B_ROWS_AT_ONCE < STAGE_K)

// Work-items that run together cover a patch this wide, which needs the fewest different reads. They fill it two rows
// at a time, since local memory serves a read faster when neighbours share it.
#define PATCH_N (ITEMS_N < 8 ? ITEMS_N : 8)

#define FETCH(start)                                                                                                   \
    {                                                                                                                  \
        const Step step = step_at(block.batch, (start) + a_k);                                                         \
        UNROLL for (int i = 0; i < A_FETCHES; ++i)                                                                     \
            next_a[i] = a_or_zero(rows[i], step, HAS_A_ROW(i) && (start) + a_k < depth);                               \
        UNROLL for (int i = 0; i < B_FETCHES; ++i) {                                                                   \
            const int k = (start) + b_row + i * B_ROWS_AT_ONCE;                                                        \
            next_b[i] = HAS_B_ROW(i) && k < depth ? load_b(block.batch, k, b_column) : (load_b_t)0;                    \
        }                                                                                                              \
    }

KERNEL gemm_local(PARAMETERS) {
    LOCAL(Vector, shared, [BUFFERS * STAGE_VECTORS > SUM_VECTORS ? BUFFERS * STAGE_VECTORS : SUM_VECTORS]);
    const Block block = block_of_group(ARGUMENTS);
    const int depth = block.end;
    const uint id = get_local_id(0), slice = id / TEAM, member = id % TEAM;
    const int item_m = member / (2 * PATCH_N) % (ITEMS_M / 2) * 2 + member % 2;
    const int item_n = member / 2 % PATCH_N + member / (PATCH_N * ITEMS_M) * PATCH_N;

    const int a_row = id / A_RUN % A_ROWS_AT_ONCE, a_k = (id % A_RUN + id / (A_RUN * A_ROWS_AT_ONCE) * A_RUN) * 4;
    const int b_row = id / (BLOCK_N / 4), b_vector = id % (BLOCK_N / 4);
    const int b_column = real_column(block.n + b_vector * 4);
    Row rows[A_FETCHES];
    UNROLL for (int i = 0; i < A_FETCHES; ++i) rows[i] = row_in(block, a_row + i * A_ROWS_AT_ONCE);

    Vector sums[TILE_M][TILE_N / 4];
    load_a_t next_a[A_FETCHES];
    load_b_t next_b[B_FETCHES];
    UNROLL for (int i = 0; i < TILE_M; ++i)
        UNROLL for (int j = 0; j < TILE_N / 4; ++j) sums[i][j] = 0;

    FETCH(block.first);
    NO_UNROLL for (int start = block.first, buffer = 0; start < depth;
                   start += STAGE_K, buffer = BUFFERS - 1 - buffer) {
        local Factors *const a = (local Factors *)shared + buffer * STAGE_VECTORS, *const b = a + A_VECTORS;
        UNROLL for (int i = 0; i < A_FETCHES; ++i) {
            local Factor *const column = (local Factor *)(a + a_k * A_PITCH) + a_row + i * A_ROWS_AT_ONCE;
            const LANES_OF(Factor, Factors, 4) fetched = {as_factors(load_a_vector(next_a[i]))};
            if (HAS_A_ROW(i))
                UNROLL for (int k = 0; k < 4; ++k) column[k * 4 * A_PITCH] = fetched.lanes[k];
        }
        UNROLL for (int i = 0; i < B_FETCHES; ++i)
            if (HAS_B_ROW(i)) b[id + i * GROUP_SIZE] = as_factors(load_b_vector(next_b[i]));
        barrier(CLK_LOCAL_MEM_FENCE);
        if (start + STAGE_K < depth) FETCH(start + STAGE_K);

        // From pointers of its own, every read is at a constant offset. A compiler does not get there from an index.
        local const Factors *const own_a = a + slice * A_PITCH + item_m;
        local const Factors *const own_b = b + slice * (BLOCK_N / 4) + item_n;
        BEGIN_PARTIAL;
        UNROLL for (int k = 0; k < STAGE_K; k += SLICES) {
            Factors right[TILE_N / 4];
            UNROLL for (int j = 0; j < TILE_N / 4; ++j) right[j] = own_b[k * (BLOCK_N / 4) + j * ITEMS_N];
            UNROLL for (int i = 0; i < TILE_M; i += 4) {
                const LANES_OF(Factor, Factors, 4) left = {own_a[k * A_PITCH + i / 4 * ITEMS_M]};
                UNROLL for (int r = 0; r < 4; ++r)
                    UNROLL for (int j = 0; j < TILE_N / 4; ++j) partial[i + r][j] += left.lanes[r] * right[j];
            }
        }
        END_PARTIAL;
        if (BUFFERS == 1) barrier(CLK_LOCAL_MEM_FENCE);
    }
    CHECK_SUMS;

#if SLICES > 1
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    UNROLL for (int i = 0; i < TILE_M; ++i) {
        UNROLL for (int j = 0; j < TILE_N / 4; ++j) {
            const int m = (i / 4 * ITEMS_M + item_m) * 4 + i % 4, n = (j * ITEMS_N + item_n) * 4;
#if SLICES > 1
            shared[((slice * BLOCK_M + m) * BLOCK_N + n) / 4] = sums[i][j];
#else
            store_c(block.batch, real_row(block.m + m), real_column(block.n + n), sums[i][j]);
#endif
        }
    }
#if SLICES > 1
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int at = id; at < BLOCK_M * BLOCK_N / 4; at += GROUP_SIZE) {
        Vector total = 0;
        UNROLL for (int other = 0; other < SLICES; ++other) total += shared[other * (BLOCK_M * BLOCK_N / 4) + at];
        const int m = block.m + at / (BLOCK_N / 4), n = block.n + at % (BLOCK_N / 4) * 4;
        if (m < ROWS && n < COLUMNS) store_c(block.batch, m, n, total);
    }
#endif
}
