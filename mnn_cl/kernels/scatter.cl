// Combines each of [outer, COUNT, inner] updates into the place that its index names along the middle axis.

#ifdef SPAN
// On a CPU an atomic operation costs as much as ten plain ones. So a work-item does all the updates of a SPAN of the
// inner axis, whose places no other can reach.
KERNEL scatter(PARAMETERS) {
    const int item = get_global_id(0);
    if (item >= ITEMS) return;
    const int outer = OVER_SPANS(item), first = (item - outer * SPANS) * SPAN, end = min(first + SPAN, INNER);
    for (int j = 0; j < COUNT; ++j) {
        NO_UNROLL for (int inner = first; inner < end; ++inner) {
            const int index = place_along(SIZE, load_index(outer, j, inner));
            if (index < 0) REPORT(BAD_INDEX);
            global Value *place = place_of(outer, max(index, 0), inner);
            const Value there = *place, update = load(outer, j, inner);
            *place = COMBINE(there, update);
        }
    }
}

#else
// OpenCL has no atomic product, and no atomic arithmetic on floats. So take what is there and leave IDENTITY, put the
// combination back, and go on with whatever that displaced. Unlike in a compare-and-swap loop, work-items that collide
// merge their values, so a crowd at one place thins out quickly.
INLINE void combine_at(volatile global Value *place, Value value, const Value identity) {
    while (as_int(value) != as_int(identity)) {
        const Value there = atomic_xchg(place, identity);
        value = atomic_xchg(place, COMBINE(there, value));
    }
}

// One work-item for each update.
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
#endif
