// softmax(query key' * SCALE + bias) value, without storing the scores. A group takes BLOCK_Q queries, and goes
// through the keys BLOCK_K at a time. It keeps each query's largest score so far, and scales down what it has summed
// whenever that grows.
//
// LANES work-items share TILE_Q queries. Each scores every LANES-th key, and then sums every LANES-th vector of the
// values. Keys and values take turns in one local array, and each is fetched into registers while the other is in
// use. Odd pitches keep the rows in different banks, and two teams are interleaved so that neighbours share a read.

#define LANES 8
#define TILE_K 4
#define BLOCK_K (LANES * TILE_K)
#define TEAMS (GROUP_SIZE / LANES)
#define BLOCK_Q (TEAMS * TILE_Q)
#define OWN_VALUES ((VALUE_VECTORS + LANES - 1) / LANES)
#define KEY_PITCH (KEY_VECTORS | 1)
#define VALUE_PITCH (OWN_VALUES * LANES)

// The group shares `count` rows of `vectors`. The statement sees its `pass`, `row` and `vector`.
#define PASSES(count, vectors) (((count) * (vectors) + GROUP_SIZE - 1) / GROUP_SIZE)
#define SHARE(count, vectors, statement)                                                                               \
    UNROLL for (int pass = 0; pass < PASSES(count, vectors); ++pass) {                                                 \
        const int row = (pass * GROUP_SIZE + id) / (vectors), vector = (pass * GROUP_SIZE + id) % (vectors);           \
        if ((count) * (vectors) % GROUP_SIZE == 0 || row < (count)) statement;                                         \
    }
#define FETCH(name, vectors, start)                                                                                    \
    SHARE(BLOCK_K, vectors, next_##name[pass] = load_##name(batch, min((start) + row, KEYS - 1), vector * 4))
#define STAGE(name, vectors, pitch)                                                                                    \
    SHARE(BLOCK_K, vectors, staged[row * (pitch) + vector] = load_##name##_vector(next_##name[pass]))

KERNEL attention(PARAMETERS) {
    LOCAL(float4, queries, [BLOCK_Q * KEY_PITCH]);
    LOCAL(float4, staged, [BLOCK_K * (KEY_PITCH > VALUE_PITCH ? KEY_PITCH : VALUE_PITCH)]);
    LOCAL(float4, weights, [BLOCK_Q * (LANES + 1)]);
    LOCAL(float4, exchange, [BLOCK_Q][LANES / 4]);
    const uint id = get_local_id(0);
    const uint lane = TEAMS > 1 ? id / 2 % LANES : id, team = TEAMS > 1 ? id / (2 * LANES) * 2 + id % 2 : 0;
    const int batch = OVER_BLOCKS(get_group_id(0)), first = (get_group_id(0) - batch * BLOCKS) * BLOCK_Q;
    SHARE(BLOCK_Q, KEY_VECTORS, queries[row * KEY_PITCH + vector] =
          load_query_vector(load_query(batch, min(first + row, QUERIES - 1), vector * 4)))
    local const float4 *const own_queries = queries + team * KEY_PITCH;
    local const float4 *const own_weights = weights + team * (LANES + 1);
    local const float4 *const own_keys = staged + lane * KEY_PITCH, *const own_values = staged + lane;
    const int last_vector = VALUE_VECTORS - 1 - lane;

    float4 sums[TILE_Q][OWN_VALUES];
    float largest[TILE_Q], total[TILE_Q];
    UNROLL for (int i = 0; i < TILE_Q; ++i) {
        largest[i] = -FLT_MAX, total[i] = 0;
        UNROLL for (int v = 0; v < OWN_VALUES; ++v) sums[i][v] = 0;
    }

    load_key_t next_key[PASSES(BLOCK_K, KEY_VECTORS)];
    load_value_t next_value[PASSES(BLOCK_K, VALUE_VECTORS)];
    FETCH(key, KEY_VECTORS, 0)
    NO_UNROLL for (int start = 0; start < KEYS; start += BLOCK_K) {
        STAGE(key, KEY_VECTORS, KEY_PITCH)
        FETCH(value, VALUE_VECTORS, start)
        barrier(CLK_LOCAL_MEM_FENCE);
        LANES_OF(float, float4, TILE_K) scores[TILE_Q];
        UNROLL for (int i = 0; i < TILE_Q; ++i) scores[i].vector = 0;
        _Pragma("unroll 4") for (int v = 0; v < KEY_VECTORS; ++v) {
            float4 keys[TILE_K];
            UNROLL for (int j = 0; j < TILE_K; ++j) keys[j] = own_keys[j * LANES * KEY_PITCH + v];
            UNROLL for (int i = 0; i < TILE_Q; ++i) {
                const float4 q = own_queries[i * TEAMS * KEY_PITCH + v];
                UNROLL for (int j = 0; j < TILE_K; ++j)
                    scores[i].lanes[j] = scores[i].lanes[j] + q.x * keys[j].x + q.y * keys[j].y
                                                            + q.z * keys[j].z + q.w * keys[j].w;
            }
        }
        UNROLL for (int i = 0; i < TILE_Q; ++i) {
            float top = largest[i];
            UNROLL for (int j = 0; j < TILE_K; ++j) {
                const int key = start + j * LANES + lane;
                float score = scores[i].lanes[j] * SCALE;
#if BIASED
                score += load_bias(batch, min(first + i * TEAMS + (int)team, QUERIES - 1), min(key, KEYS - 1));
#endif
                scores[i].lanes[j] = key < KEYS ? score : -INFINITY;
                top = fmax(top, scores[i].lanes[j]);
            }
            ((local float *)exchange[i * TEAMS + team])[lane] = top;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        STAGE(value, VALUE_VECTORS, VALUE_PITCH)
        if (start + BLOCK_K < KEYS) { FETCH(key, KEY_VECTORS, start + BLOCK_K) }
        UNROLL for (int i = 0; i < TILE_Q; ++i) {
            const float4 tops = fmax(exchange[i * TEAMS + team][0], exchange[i * TEAMS + team][1]);
            const float top = fmax(fmax(tops.x, tops.y), fmax(tops.z, tops.w));
            const float shrink = quick_exp_float(largest[i] - top);
            const float4 powers = quick_exp_float4(scores[i].vector - top);
            weights[(i * TEAMS + team) * (LANES + 1) + lane] = powers;
            largest[i] = top;
            total[i] = total[i] * shrink + (powers.x + powers.y) + (powers.z + powers.w);
            UNROLL for (int v = 0; v < OWN_VALUES; ++v) sums[i][v] *= shrink;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        _Pragma("unroll 4") for (int other = 0; other < LANES; ++other) {
            LANES_OF(float, float4, TILE_K) powers[TILE_Q];
            UNROLL for (int i = 0; i < TILE_Q; ++i) powers[i].vector = own_weights[i * TEAMS * (LANES + 1) + other];
            UNROLL for (int j = 0; j < TILE_K; ++j) {
                UNROLL for (int v = 0; v < OWN_VALUES; ++v) {
                    const int vector = v * LANES + LANES <= VALUE_VECTORS ? v * LANES : min(v * LANES, last_vector);
                    const float4 value = own_values[(j * LANES + other) * VALUE_PITCH + vector];
                    UNROLL for (int i = 0; i < TILE_Q; ++i) sums[i][v] += powers[i].lanes[j] * value;
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLL for (int i = 0; i < TILE_Q; ++i) ((local float *)exchange[i * TEAMS + team])[lane] = total[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int i = 0; i < TILE_Q; ++i) {
        const float4 totals = exchange[i * TEAMS + team][0] + exchange[i * TEAMS + team][1];
        const float whole = (totals.x + totals.y) + (totals.z + totals.w);
        const int query = first + i * TEAMS + team;
        UNROLL for (int v = 0; v < OWN_VALUES; ++v)
            if (query < QUERIES && v * LANES + lane < VALUE_VECTORS)
                store(batch, query, (v * LANES + lane) * 4,
                      NAN_IS_ZERO && !(whole > 0) ? (float4)0 : sums[i][v] * (1 / whole));
    }
}
