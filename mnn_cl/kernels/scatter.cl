// Each work-item combines one update into its place, atomically.

// OpenCL has no atomic product, and no atomic arithmetic on floats. So take what is there and leave IDENTITY, put the
// combination back, and go on with whatever that displaced. Unlike in a compare-and-swap loop, work-items that collide
// merge their values, so a crowd at one place thins out quickly.
INLINE void combine_at(volatile global Value *place, Value value, const Value identity) {
    while (as_int(value) != as_int(identity)) {
        const Value there = atomic_xchg(place, identity);
        value = atomic_xchg(place, COMBINE(there, value));
    }
}

KERNEL scatter(PARAMETERS) {
    const int item = get_global_id(0);
    if (item >= ITEMS) return;
    const int row = OVER_INNER(item), inner = item - row * INNER;
    const int outer = OVER_COUNT(row), j = row - outer * COUNT;
    const int index = place_along(SIZE, load_index(outer, j, inner));
    if (index < 0) {
        REPORT(BAD_INDEX);
        return;
    }
    volatile global Value *place = place_of(outer, index, inner);
    const Value update = load(outer, j, inner);
#ifdef ATOMIC
    if (update != IDENTITY) ATOMIC(place, update);
#else
    combine_at(place, update, IDENTITY);
#endif
}
