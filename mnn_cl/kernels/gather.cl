// result[o, j, i] = data[o, indices[o, j, i], i]. WIDTH is more than 1 only where the index does not vary along i.

KERNEL gather(PARAMETERS) {
    const int item = get_global_id(0);
    if (item >= ITEMS) return;
    const int row = OVER_VECTORS(item), inner = (item - row * VECTORS) * WIDTH;
    const int outer = OVER_COUNT(row), j = row - outer * COUNT;
    const int index = place_along(SIZE, load_index(outer, j, inner));
    if (index < 0) REPORT(BAD_INDEX);
    store(outer, j, inner, load(outer, max(index, 0), inner));
}
