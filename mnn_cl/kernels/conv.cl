// The loader that makes a convolution a matrix product without building the matrix (matmul.cl has the contract).
// The batch is the group, a row is an output pixel, and k runs over the taps and, within each, over CHANNELS. That
// is rounded up to whole vectors, so that no vector straddles two taps.

typedef struct { int group, n, y, x; } Row;
typedef struct { int dy, dx, channel; } Step;

INLINE Row row_at_(PARAMETERS, const int group, const int m) {
    const int line = OVER_OUT_W(m), n = OVER_OUT_H(line);
    const Row row = {group, n, (line - n * OUT_H) * STRIDE_H - PAD_H, (m - line * OUT_W) * STRIDE_W - PAD_W};
    return row;
}

INLINE Step step_at_(PARAMETERS, const int k) {
    const int tap = OVER_CHANNELS(k), i = OVER_KERNEL_W(tap);
    const Step step = {i * DILATION_H, (tap - i * KERNEL_W) * DILATION_W, k - tap * CHANNELS};
    return step;
}

#define PADS 1
#define depth_of(batch) DEPTH
#define row_at(batch, m) row_at_(ARGUMENTS, batch, m)
#define step_at(batch, k) step_at_(ARGUMENTS, k)
#define is_inside(row, step) ((uint)((row).y + (step).dy) < (uint)IN_H && (uint)((row).x + (step).dx) < (uint)IN_W)
#define AT(accessor, row, step, ok)                                                                                    \
    accessor((row).n, (ok) ? (row).y + (step).dy : 0, (ok) ? (row).x + (step).dx : 0, (row).group, (step).channel)
#define store_c store
