// Greedy non-maximum suppression of rows of boxes, which come best first.
//
// Candidates are judged 16 at a time, as the lanes of a vector. The boxes kept so far are dealt out among a group's
// work-items, and each tries its own on the candidates. The candidates are also tried on one another. That leaves
// only a walk over 16 bit masks to be done in order.
//
// One group cannot keep a GPU busy, so a long row goes in rounds of the candidates from FIRST to END. Before each,
// many groups strike out those that the boxes of earlier rounds beat, and the walk takes only what is left standing.

#define BATCH 16

typedef struct { float16 top, left, bottom, right; } Batch;
typedef union { Batch batch; float corners[4][BATCH]; } Candidates;

#define THRESHOLD (load_threshold(row) * (1 + FLT_EPSILON))  // rounding must not break a tie

INLINE void put(Candidates *candidates, const int lane, const float4 box) {
    candidates->corners[0][lane] = box.x, candidates->corners[1][lane] = box.y;
    candidates->corners[2][lane] = box.z, candidates->corners[3][lane] = box.w;
}

// -1 in each lane whose intersection over union with `box` is above the threshold.
INLINE int16 overlaps(const float4 box, const Batch *batch, const float threshold) {
    const float16 height = min(batch->bottom, box.z) - max(batch->top, box.x);
    const float16 width = min(batch->right, box.w) - max(batch->left, box.y);
    const float16 shared = max(height, 0.0f) * max(width, 0.0f);
    const float16 areas = (batch->bottom - batch->top) * (batch->right - batch->left);
    return shared > threshold * (areas + (box.z - box.x) * (box.w - box.y) - shared);
}

INLINE int as_bits(const int16 lanes) {
    const LANES_OF(int, int16, BATCH) masks = {lanes};
    int bits = 0;
    UNROLL for (int lane = 0; lane < BATCH; ++lane) bits |= masks.lanes[lane] & 1 << lane;
    return bits;
}

// Sets a bit for each candidate that one of the boxes beats. The group can read them after its next barrier.
INLINE void try_boxes(global const float4 *boxes, const int count, const Batch *batch, const float threshold,
                      local int *beaten) {
    int16 hits = 0;
    for (int slot = get_local_id(0); slot < count; slot += GROUP_SIZE) hits |= overlaps(boxes[slot], batch, threshold);
    if (get_local_id(0) == 0) *beaten = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (any(hits)) atomic_or(beaten, as_bits(hits));
}

#ifdef STRIKE_OUT
// One group for each batch of a round.
KERNEL strike_out(PARAMETERS) {
    local int beaten;
    const int row = OVER_BATCHES(get_group_id(0)), batch = get_group_id(0) - row * BATCHES;
    const int first = FIRST + batch * BATCH, kept = *progress_of(row);
    const int count = kept < LIMIT ? clamp(min(load_count(row), END) - first, 0, BATCH) : 0;
    Candidates candidates;
    UNROLL for (int lane = 0; lane < BATCH; ++lane) put(&candidates, lane, load(row, min(first + lane, END - 1), 0));
    try_boxes((global const float4 *)kept_of(row, 0, 0), count ? kept : 0, &candidates.batch, THRESHOLD, &beaten);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) *standing_of(row, batch) = ~beaten & ((1 << count) - 1);
}

#else
// One group for each row.
KERNEL suppress(PARAMETERS) {
    local int rivals[BATCH], beaten;
    const int id = get_local_id(0), row = get_group_id(0);
#if RESUMES
    const int kept_before = *progress_of(row);
    global int *listed = list_of(row, 0);
    int count = 0;
    for (int batch = 0; batch < BATCHES && kept_before < LIMIT; ++batch) {
        const int bits = *standing_of(row, batch);
        for (int lane = id; lane < BATCH; lane += GROUP_SIZE)
            if (bits >> lane & 1) listed[count + popcount(bits & ((1 << lane) - 1))] = FIRST + batch * BATCH + lane;
        count += popcount(bits);
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
#define POSITION(at) listed[min(at, count - 1)]
#else
    const int kept_before = 0, count = min(load_count(row), END);
#define POSITION(at) min(at, count - 1)
#endif
    const float threshold = THRESHOLD;
    global float4 *kept_now = (global float4 *)kept_of(row, 0, 0) + kept_before;
    int kept = kept_before;
    for (int first = 0; first < count && kept < LIMIT; first += BATCH) {
        Candidates candidates;
        UNROLL for (int lane = 0; lane < BATCH; ++lane) put(&candidates, lane, load(row, POSITION(first + lane), 0));
        try_boxes(kept_now, kept - kept_before, &candidates.batch, threshold, &beaten);
        for (int lane = id; lane < BATCH; lane += GROUP_SIZE)
            rivals[lane] = as_bits(overlaps(load(row, POSITION(first + lane), 0), &candidates.batch, threshold));
        barrier(CLK_LOCAL_MEM_FENCE);

        int out = beaten, winners = 0;
        UNROLL for (int lane = 0; lane < BATCH; ++lane) {
            const int rivals_of_lane = rivals[lane];
            if (first + lane < count && !(out >> lane & 1)) winners |= 1 << lane, out |= rivals_of_lane;
        }
        for (int lane = id; lane < BATCH; lane += GROUP_SIZE) {
            const int slot = kept + popcount(winners & ((1 << lane) - 1));
            if (winners >> lane & 1 && slot < LIMIT) {
                kept_now[slot - kept_before] = load(row, POSITION(first + lane), 0);
                store(row, slot, POSITION(first + lane));
            }
        }
        kept = min(kept + popcount(winners), LIMIT);
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    }
    if (id == 0) *progress_of(row) = kept;
    for (int slot = kept + id; slot < LIMIT; slot += GROUP_SIZE) store(row, slot, -1);
}
#endif
