// Winograd's F(4x4, 3x3): a 3x3 convolution in a quarter of the multiplications. Each 6x6 patch of the input becomes
// 36 numbers for each channel, 36 matrix products mix the channels, and their results become a 4x4 tile of the output.
// The polynomials are evaluated at 0, +-NEAR, +-FAR and infinity. A work-item does one vector of channels of one tile.

#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

#define BEGIN_TILE                                                                                                     \
    const int item = get_global_id(0);                                                                                 \
    if (item >= ITEMS) return;                                                                                         \
    const int tile = OVER_VECTORS(item), channel = (item - tile * VECTORS) * WIDTH;                                    \
    const int band = OVER_TILES_W(FIRST_TILE + tile), left = (FIRST_TILE + tile - band * TILES_W) * 4;                 \
    const int n = OVER_TILES_H(band), top = (band - n * TILES_H) * 4

#ifdef IN_H
#ifdef SCALED  // what each channel's weights were divided by
#define SCALE load_scale(channel)
#else
#define SCALE 1
#endif

INLINE void spread(Vector *d, const int step) {
    const Vector d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step], d4 = d[4 * step], d5 = d[5 * step];
    const Vector near_even = d4 - FAR2 * d2, near_odd = d3 - FAR2 * d1;
    const Vector far_even = d4 - NEAR2 * d2, far_odd = d3 - NEAR2 * d1;
    d[0] = NEAR2 * FAR2 * d0 - (NEAR2 + FAR2) * d2 + d4;
    d[step] = near_even + NEAR * near_odd;
    d[2 * step] = near_even - NEAR * near_odd;
    d[3 * step] = far_even + FAR * far_odd;
    d[4 * step] = far_even - FAR * far_odd;
    d[5 * step] = NEAR2 * FAR2 * d1 - (NEAR2 + FAR2) * d3 + d5;
}

KERNEL winograd_input(PARAMETERS) {
    BEGIN_TILE;
    Vector patch[36];
    UNROLL for (int i = 0; i < 6; ++i) {
        const int y = top - PAD_H + i, safe_y = CLAMP(y, 0, IN_H - 1);
        UNROLL for (int j = 0; j < 6; ++j) {
            const int x = left - PAD_W + j, safe_x = CLAMP(x, 0, IN_W - 1);
            const Vector loaded = load(n, safe_y, safe_x, channel);
            patch[i * 6 + j] = y == safe_y && x == safe_x ? loaded : (Vector)0;
        }
        spread(patch + i * 6, 1);
    }
    UNROLL for (int j = 0; j < 6; ++j) {
        spread(patch + j, 6);
        UNROLL for (int i = 0; i < 6; ++i) store(i * 6 + j, tile, channel, patch[i * 6 + j] * SCALE);
    }
}

#else
// Leaves its four results in the first four places.
INLINE void collect(Vector *m, const int step) {
    const Vector near_sum = m[step] + m[2 * step], near_difference = m[step] - m[2 * step];
    const Vector far_sum = m[3 * step] + m[4 * step], far_difference = m[3 * step] - m[4 * step];
    m[0] += near_sum + far_sum;
    m[step] = NEAR * near_difference + FAR * far_difference;
    m[2 * step] = NEAR2 * near_sum + FAR2 * far_sum;
    m[3 * step] = NEAR2 * NEAR * near_difference + FAR2 * FAR * far_difference + m[5 * step];
}

KERNEL winograd_output(PARAMETERS) {
    BEGIN_TILE;
    Vector products[36];
    UNROLL for (int j = 0; j < 6; ++j) {
        UNROLL for (int i = 0; i < 6; ++i) products[i * 6 + j] = load(i * 6 + j, tile, channel);
        collect(products + j, 6);
    }
    UNROLL for (int i = 0; i < 4; ++i) {
        collect(products + i * 6, 1);
        UNROLL for (int j = 0; j < 4; ++j)
            if (top + i < OUT_H && left + j < OUT_W) store(n, top + i, left + j, channel, products[i * 6 + j]);
    }
}
#endif
