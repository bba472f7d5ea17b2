// Work along the last axis of [ROWS, LENGTH]: reduce, softmax and normalize. TEAM work-items share a row, and take
// its vectors in turn. Later passes over the row find it in the cache. `load` fills the lanes that must not count
// with a value that leaves the result alone.

#define EACH_VECTOR_FROM(first, at)                                                                                    \
    for (int at = (first) + get_local_id(0) % TEAM * WIDTH; at < LENGTH; at += TEAM * WIDTH)
#define EACH_VECTOR(at) EACH_VECTOR_FROM(0, at)

#define BEGIN_ROW                                                                                                      \
    LOCAL(Value, shared, [2][GROUP_SIZE]);                                                                             \
    const int wanted = get_global_id(0) / TEAM, row = min(wanted, ROWS - 1);                                           \
    const bool is_real = wanted < ROWS

// Each declares `folded`: all lanes of x, combined half with half.
#define FOLD_1(COMBINE, x) const Value folded = x
#define FOLD_2(COMBINE, x) FOLD_1(COMBINE, COMBINE(x.lo, x.hi))
#define FOLD_4(COMBINE, x) const PASTE(Value, 2) two = COMBINE(x.lo, x.hi); FOLD_2(COMBINE, two)
#define FOLD_8(COMBINE, x) const PASTE(Value, 4) four = COMBINE(x.lo, x.hi); FOLD_4(COMBINE, four)
#define FOLD_16(COMBINE, x) const PASTE(Value, 8) eight = COMBINE(x.lo, x.hi); FOLD_8(COMBINE, eight)
#define FOLD_OF(width) FOLD_##width
#define FOLD(width) FOLD_OF(width)

// Combines the lanes of the whole team, and gives the result to each member. Each use needs its own `shared`.
#define DEFINE_ACROSS(name, COMBINE)                                                                                   \
    INLINE Value name(const Vector part, local Value *shared) {                                                        \
        FOLD(WIDTH)(COMBINE, part);                                                                                    \
        Value result = folded;                                                                                         \
        if (TEAM == 1) return result;                                                                                  \
        const int id = get_local_id(0), member = id % TEAM, leaders = min(TEAM, 8);                                    \
        shared[id] = result;                                                                                           \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                                  \
        if (member < leaders) {                                                                                        \
            for (int other = leaders; other < TEAM; other += leaders) result = COMBINE(result, shared[id + other]);    \
            shared[id] = result;                                                                                       \
        }                                                                                                              \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                                  \
        result = shared[id - member];                                                                                  \
        for (int other = 1; other < leaders; ++other) result = COMBINE(result, shared[id - member + other]);           \
        return result;                                                                                                 \
    }

DEFINE_ACROSS(sum_across, SUM)

#if defined(COMBINE)
DEFINE_ACROSS(combine_across, COMBINE)

KERNEL reduce_rows(PARAMETERS) {
    BEGIN_ROW;
    Vector part = (Vector)IDENTITY;
    EACH_VECTOR(at) {
        const Vector x = load(row, at);
        part = COMBINE(part, x);
    }
    const Value result = combine_across(part, shared[0]);
    if (is_real && get_local_id(0) % TEAM == 0) store(row, 0, result);
}

#elif defined(EPSILON)
KERNEL normalize_rows(PARAMETERS) {
    BEGIN_ROW;
    Value mean = 0;
#if CENTRE
    Vector sum = 0;
    EACH_VECTOR(at) sum += load(row, at);
    mean = sum_across(sum, shared[0]) / LENGTH;
#endif
    // A second pass, since the mean square less the squared mean would cancel.
    Vector squares = 0;
    EACH_VECTOR(at) {
        LANES_OF(Value, Vector, WIDTH) deviation = {load(row, at) - mean};
        if (at + WIDTH > LENGTH)
            UNROLL for (int lane = 1; lane < WIDTH; ++lane) deviation.lanes[lane] *= at + lane < LENGTH;
        squares += deviation.vector * deviation.vector;
    }
    const Value scale = 1 / sqrt(sum_across(squares, shared[1]) / LENGTH + EPSILON);
    if (is_real) EACH_VECTOR(at) store(row, at, (load(row, at) - mean) * scale);
}

#else
DEFINE_ACROSS(max_across, MAXIMUM)

// `load_again` leaves the lanes that overlap as they are. A CPU keeps the powers of the first KEPT elements, where a
// GPU makes them twice.
KERNEL softmax_rows(PARAMETERS) {
    BEGIN_ROW;
    Vector largest = -INFINITY, sum = 0, powers[KEPT / WIDTH + 1];
    EACH_VECTOR(at) {
        const Vector x = load_again(row, at);
        largest = x > largest ? x : largest;
    }
    const Value top = max_across(largest, shared[0]);
    EACH_VECTOR(at) {
        const Vector power = EXP(load(row, at) - top);
        if (at < KEPT) powers[at / WIDTH] = power;
        sum += power;
    }
    const Value scale = 1 / sum_across(sum, shared[1]);
    const int kept = KEPT ? min(KEPT, LENGTH & -WIDTH) : 0;
    for (int at = 0; at < kept; at += WIDTH) store(row, at, powers[at / WIDTH] * scale);
    if (is_real) EACH_VECTOR_FROM(kept, at) store(row, at, EXP(load_again(row, at) - top) * scale);
}
#endif
