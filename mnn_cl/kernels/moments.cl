// The mean and the variance along the middle axis of [outer, LENGTH, inner], in one pass and without cancellation.
// Each work-item keeps one vector of the inner axis. SLICES of them take turns along a chunk of the middle axis, and
// then meet in a tree. Where there are several CHUNKS, a second launch, which RESUMES, merges their results.

#define ACROSS (GROUP_SIZE / SLICES)

// The number of elements, their mean, and the sum of their squared deviations from it.
typedef struct { Vector mean, squares; Value count; } Moments;

// The update of Chan, Golub and LeVeque.
INLINE Moments merged(const Moments a, const Moments b) {
    const Value count = a.count + b.count, share = b.count / max(count, (Value)1);
    const Vector step = b.mean - a.mean;
    const Moments both = {a.mean + step * share, a.squares + b.squares + step * (a.count * share) * step, count};
    return both;
}

KERNEL moments(PARAMETERS) {
    const int id = get_local_id(0), slice = id / ACROSS;
    const int wanted = get_group_id(0) * ACROSS + id % ACROSS, item = min(wanted, RESULTS - 1);
    const int line = OVER_VECTORS(item), inner = (item - line * VECTORS) * WIDTH;
    const int outer = OVER_CHUNKS(line), chunk = line - outer * CHUNKS, end = min(LENGTH, (chunk + 1) * CHUNK);

    Moments own = {(Vector)0, (Vector)0, 0};
    for (int at = chunk * CHUNK + slice; at < end; at += SLICES) {
#if RESUMES
        const Moments next = {load(0, outer, at, inner), load(1, outer, at, inner), load(2, outer, at, inner)};
#else
        const Moments next = {load(outer, at, inner), (Vector)0, 1};
#endif
        own = merged(own, next);
    }

#if SLICES > 1
    LOCAL(Vector, vectors, [2][GROUP_SIZE]);
    LOCAL(Value, counts, [GROUP_SIZE]);
    for (int distance = SLICES / 2; distance > 0; distance /= 2) {
        if (slice >= distance && slice < 2 * distance)
            vectors[0][id] = own.mean, vectors[1][id] = own.squares, counts[id] = own.count;
        barrier(CLK_LOCAL_MEM_FENCE);
        const int other = id + distance * ACROSS;
        if (slice < distance) own = merged(own, (Moments){vectors[0][other], vectors[1][other], counts[other]});
    }
#endif
    if (slice > 0 || wanted >= RESULTS) return;
#ifdef EPSILON
    const Vector scale = 1 / sqrt(own.squares / own.count + (CENTRE ? (Vector)0 : own.mean * own.mean) + EPSILON);
    for (int at = inner * SPAN; at < (inner + 1) * SPAN; ++at) {
        store(0, outer, at, own.mean);
        store(1, outer, at, scale);
    }
#else
    store(0, outer, chunk, inner, own.mean);
    store(1, outer, chunk, inner, own.squares);
    store(2, outer, chunk, inner, (Vector)own.count);
#endif
}
