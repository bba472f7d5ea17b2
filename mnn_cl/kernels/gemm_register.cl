// The core that stages nothing: each work-item sums TILE_M rows by TILE_N columns straight from the caches. It is
// for GPUs whose local memory is slow, and for products of a few rows, which read each weight once.
//
// SLICES teams may share a block, taking k in turns. Only their final sum goes through local memory.

#define VECTORS (TILE_N / WIDTH)
#define ITEMS_M (BLOCK_M / TILE_M)
#define ITEMS_N (BLOCK_N / TILE_N)
#define TEAM (ITEMS_M * ITEMS_N)
#define TURNS (sizeof(Factor) < sizeof(Value) ? 16 / DEPTH_WIDTH : 1)  // for each partial sum

KERNEL gemm_register(PARAMETERS) {
    const Block block = block_of_group(ARGUMENTS);
    const int depth = block.end;
    const uint id = get_local_id(0), slice = id / TEAM;
    const int first_m = id % TEAM / ITEMS_N, first_n = block.n + id % ITEMS_N * WIDTH;

    Row rows[TILE_M];
    int columns[VECTORS];
    Vector sums[TILE_M][VECTORS];
    UNROLL for (int j = 0; j < VECTORS; ++j) columns[j] = real_column(first_n + j * ITEMS_N * WIDTH);
    UNROLL for (int i = 0; i < TILE_M; ++i) {
        rows[i] = row_in(block, first_m + i * ITEMS_M);
        UNROLL for (int j = 0; j < VECTORS; ++j) sums[i][j] = 0;
    }

    for (int k = block.first + slice * DEPTH_WIDTH; k < depth;) {
        BEGIN_PARTIAL;
        NO_UNROLL for (int turn = 0; turn < TURNS && k < depth; ++turn, k += SLICES * DEPTH_WIDTH) {
            const Step step = step_at(block.batch, k);
            LANES_OF(Value, AlongDepth, DEPTH_WIDTH) left[TILE_M];
            UNROLL for (int i = 0; i < TILE_M; ++i) left[i].vector = a_or_zero(rows[i], step, true);
            UNROLL for (int lane = 0; lane < DEPTH_WIDTH; ++lane) {
                UNROLL for (int j = 0; j < VECTORS; ++j) {
                    const bool is_real = WHOLE_STEPS || k + lane < depth;
                    const Factors right = is_real ? as_factors(load_b(block.batch, k + lane, columns[j])) : (Factors)0;
                    UNROLL for (int i = 0; i < TILE_M; ++i) partial[i][j] += (Factor)left[i].lanes[lane] * right;
                }
            }
        }
        END_PARTIAL;
    }
    CHECK_SUMS;

#if SLICES > 1
    LOCAL(Vector, shared, [TILE_M][VECTORS][GROUP_SIZE]);
    for (int distance = SLICES / 2; distance > 0; distance /= 2) {
        if (slice >= distance && slice < 2 * distance)
            UNROLL for (int i = 0; i < TILE_M; ++i)
                UNROLL for (int j = 0; j < VECTORS; ++j) shared[i][j][id] = sums[i][j];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (slice < distance)
            UNROLL for (int i = 0; i < TILE_M; ++i)
                UNROLL for (int j = 0; j < VECTORS; ++j) sums[i][j] += shared[i][j][id + distance * TEAM];
    }
#endif
    UNROLL for (int i = 0; i < TILE_M; ++i) {
        UNROLL for (int j = 0; j < VECTORS; ++j) {
            const int m = block.m + first_m + i * ITEMS_M, n = first_n + j * ITEMS_N * WIDTH;
            if (slice == 0 && m < ROWS && n < COLUMNS) store_c(block.batch, m, n, sums[i][j]);
        }
    }
}
