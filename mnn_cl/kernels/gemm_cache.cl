// The core for CPUs, where a work-group is one work-item on one core. It takes STAGE_K steps at a time. Each panel of
// b, TILE_N wide, stays in the first-level cache while tiles of TILE_M rows go by, summed in vector registers, and the
// next panel is fetched meanwhile. A tile is stored as soon as it is done, so that the next one's sums hide that.
// The block's size is an argument, up to MAX_BLOCK_M x MAX_BLOCK_N.
//
// With `a_at`, a is read where it lies, at a row's start plus a step's offset. Tiles that meet the padding, and all
// tiles of an a that is computed or converted as it is loaded, are first gathered into a plain array.

#define VECTORS (TILE_N / WIDTH)
#define A_PITCH (STAGE_K + 16)  // so that the rows of a tile fall into different sets of the cache

#if defined(PACKED) && (defined(__x86_64__) || defined(__aarch64__))  // OpenCL's own prefetch does nothing in PoCL
#define FETCH_AHEAD(k) __builtin_prefetch((const void *)(size_t)&ahead[k], 0, 2)
#else
#define FETCH_AHEAD(k)
#endif

// `left` is the element of row i.
#define SUM_STEP(k, left)                                                                                              \
    {                                                                                                                  \
        FETCH_AHEAD(k);                                                                                                \
        Vector right[VECTORS];                                                                                         \
        UNROLL for (int j = 0; j < VECTORS; ++j) right[j] = b[(k) * VECTORS + j];                                      \
        UNROLL for (int i = 0; i < TILE_M; ++i)                                                                        \
            UNROLL for (int j = 0; j < VECTORS; ++j) sums[i * VECTORS + j] += (left) * right[j];                       \
    }

KERNEL gemm_cache(PARAMETERS) {
    const Block block = block_of_group(ARGUMENTS);
    const int depth = block.end;
    const int height = min(BLOCK_M, ROWS - block.m), width = min(BLOCK_N, COLUMNS - block.n);
    const int tiled_height = (height + TILE_M - 1) / TILE_M * TILE_M;

    Row rows[MAX_BLOCK_M];
    for (int i = 0; i < tiled_height; ++i) rows[i] = row_in(block, i);
#ifdef a_at
    const Step nearest = step_at(block.batch, 0), farthest = step_at(block.batch, max(depth - 1, 0));
    global const Value *starts[MAX_BLOCK_M];
    bool meets_padding[MAX_BLOCK_M / TILE_M] = {false};
    for (uint i = 0; i < tiled_height; ++i) {
        starts[i] = AT(a_at, rows[i], nearest, true);
        meets_padding[i / TILE_M] |= !(is_inside(rows[i], nearest) & is_inside(rows[i], farthest));
    }
#define IS_GATHERED(row) (PADS ? meets_padding[(uint)(row) / TILE_M] : false)
#else
#define IS_GATHERED(row) true
#endif

    Value a[MAX_BLOCK_M][A_PITCH] __attribute__((aligned(128)));
    Vector c[MAX_BLOCK_N / TILE_N][MAX_BLOCK_M * VECTORS], done[TILE_M * VECTORS];
    int start = block.first;
    do {  // at least once, since a deconvolution's phase may have no taps
        const int steps = min(STAGE_K, depth - start);
        Step columns[STAGE_K / DEPTH_WIDTH];
        const int vectors = (steps + DEPTH_WIDTH - 1) / DEPTH_WIDTH;
        NO_UNROLL for (int v = 0; v < vectors; ++v) columns[v] = step_at(block.batch, start + v * DEPTH_WIDTH);
        NO_UNROLL for (int i = 0; i < tiled_height; ++i) {
            const Row row = rows[i];
            if (IS_GATHERED(i))
                NO_UNROLL for (int v = 0; v < vectors; ++v) ((AlongDepth *)a[i])[v] = a_or_zero(row, columns[v], true);
        }
#if defined(a_at) && PADS
        int real_steps[STAGE_K], offsets[STAGE_K], count = 0;
        NO_UNROLL for (int k = 0; k < steps; ++k) {
            const Step step = step_at(block.batch, start + k);
            real_steps[count] = k;
            offsets[count] = AT(a_at, rows[0], step, true) - starts[0];
            count += step.channel < REAL_CHANNELS;
        }
#endif

        NO_UNROLL for (int panel = 0; panel * TILE_N < width; ++panel) {
            const int n = block.n + panel * TILE_N, panel_width = min(TILE_N, width - panel * TILE_N);
#ifdef PACKED
            global const Vector *const b = (global const Vector *)b_at(block.batch, start, n);
            const bool is_last = (panel + 1) * TILE_N >= width;
            const int next_k = is_last ? start + steps : start, next_n = is_last ? block.n : n + TILE_N;
            global const Vector *const next_b = (global const Vector *)b_at(block.batch, next_k, next_n);
#else
            Vector b[STAGE_K * VECTORS];
            NO_UNROLL for (int j = 0; j < VECTORS; ++j)
                NO_UNROLL for (int k = 0; k < steps; ++k)
                    b[k * VECTORS + j] = load_b(block.batch, start + k, real_column(n + j * WIDTH));
#endif
            NO_UNROLL for (int first = 0; first < height; first += TILE_M) {
#ifdef PACKED
                global const Vector *const ahead = next_b + (uint)first / TILE_M % VECTORS * steps;
#endif
                Vector sums[TILE_M * VECTORS];
                UNROLL for (int i = 0; i < TILE_M * VECTORS; ++i) sums[i] = 0;
                if (IS_GATHERED(first)) {
                    NO_UNROLL for (int k = 0; k < steps; ++k) SUM_STEP(k, a[first + i][k])
                } else {
#if defined(a_at) && PADS
                    NO_UNROLL for (int s = 0; s < count; ++s) SUM_STEP(real_steps[s], starts[first + i][offsets[s]])
#elif defined(a_at)
                    NO_UNROLL for (int k = 0; k < steps; ++k) SUM_STEP(k, (starts[first + i] + start)[k])
#endif
                }
                Vector *const before = &c[panel][first * VECTORS], *const after = start + steps < depth ? before : done;
                if (start > block.first)
                    UNROLL for (int i = 0; i < TILE_M * VECTORS; ++i) sums[i] += before[i];
                UNROLL for (int i = 0; i < TILE_M * VECTORS; ++i) after[i] = sums[i];
                if (start + steps < depth) continue;
                NO_UNROLL for (int i = 0; i < min(TILE_M, height - first); ++i)
                    UNROLL for (int j = 0; j < VECTORS; ++j)
                        NO_UNROLL for (int lane = 0; lane < WIDTH; lane += vec_step(Stored))
                            if (j * WIDTH + lane < panel_width)
                                store_c(block.batch, block.m + first + i, n + j * WIDTH + lane,
                                        *(Stored *)((Value *)&done[i * VECTORS + j] + lane));
            }
        }
        start += STAGE_K;
    } while (start < depth);
}
