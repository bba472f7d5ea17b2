// Many units in one launch. Their groups follow each other in the grid, and each group waits until every group of the
// unit before its own has finished. The device starts groups in order, so all that a group waits for are running or
// done, however few fit at a time. OpenCL does not promise that order: so the wait is bounded, and a stall is reported
// for the host to run the units one by one.
//
// While a group waits, it has already read its arguments and asked for its share of the weights.

// A unit's record goes on with the index of each of its memories, and then its numbers.
enum { BODY_INDEX, POSITION, FIRST_GROUP, GROUPS, AWAITED, IS_LAST, WEIGHTS, WEIGHTS_START, WEIGHTS_BYTES, HEAD };

#undef get_group_id
#define MAX_POLLS (1 << 18)  // about a quarter of a second
#define COUNTER(position) (counters + 32 * ((position) + 1))  // of finished groups, each in a cache line of its own
#define HAS_STALLED counters

#define CONTEXT_OF(body, memories) *(local const Numbers_##body *)(record + HEAD + memories), group, arena
#define BODY(body, call) case body: if (id < GROUP_SIZE_##body) call; break;
#define whole_group_barrier() __asm__ volatile("bar.sync 0;" ::: "memory")

INLINE int peek(global int *counter) {
    int value;
    __asm__ volatile("ld.relaxed.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
    return value;
}

kernel __attribute__((reqd_work_group_size(CHAIN_GROUP_SIZE, 1, 1)))
void chain(global const int *table, global int *counters, global uchar *reports, MEMORIES) {
    local uchar arena[LOCAL_BYTES] __attribute__((aligned(1024)));
    local int record[RECORD_LENGTH];
    global uchar *local pointers[64];
    const int id = get_local_id(0), place = table[get_group_id(0)];
    for (int at = id; at < RECORD_LENGTH; at += CHAIN_GROUP_SIZE) {
        const int value = record[at] = table[place + at];
        if (at >= HEAD && at < HEAD + 64) pointers[at - HEAD] = MEMORY(value);
    }
    whole_group_barrier();

    const int group = get_group_id(0) - record[FIRST_GROUP], weights = record[WEIGHTS];
    const global uchar *const start = MEMORY(weights) + record[WEIGHTS_START];
    for (int at = (group * CHAIN_GROUP_SIZE + id) * 128; at < record[WEIGHTS_BYTES];
         at += record[GROUPS] * CHAIN_GROUP_SIZE * 128)
        __asm__ volatile("prefetch.global.L2 [%0];" ::"l"(start + at));

    if (id == 0 && record[AWAITED] > 0) {
        global int *const awaited = COUNTER(record[POSITION] - 1);
        for (int polls = 1; peek(awaited) < record[AWAITED]; ++polls) {
            __asm__ volatile("nanosleep.u32 20;");
            if (polls % 1024 == 0 && (polls >= MAX_POLLS || peek(HAS_STALLED))) {
                atomic_xchg(HAS_STALLED, 1);
                reports[STALL] = 1;
                break;
            }
        }
        // Unlike a poll, this empties the first-level cache, so the group sees what the others have written.
        __asm__ volatile("{ .reg .s32 seen; ld.acquire.gpu.global.s32 seen, [%0]; }" ::"l"(awaited) : "memory");
    }
    whole_group_barrier();

    switch (record[BODY_INDEX]) { EACH_BODY }

    whole_group_barrier();
    if (id != 0) return;
    if (!record[IS_LAST]) {
        __asm__ volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(COUNTER(record[POSITION])) : "memory");
    } else if (atomic_inc(COUNTER(record[POSITION])) == record[GROUPS] - 1) {
        for (int position = record[POSITION]; position >= 0; --position) *COUNTER(position) = 0;  // for the next run
    }
}
