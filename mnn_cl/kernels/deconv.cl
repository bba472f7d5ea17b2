// The loader for a deconvolution (matmul.cl has the contract). The output pixels at one position modulo the stride
// form a phase, which only some of the taps reach. Each phase is an ordinary convolution with just those taps, so no
// inserted zero is multiplied. The batch runs over phases and, within each, over groups.
//
// `load_phase` reads a table with a row for each phase.
#define FIRST_Y 0
#define FIRST_X 1
#define SOURCE_Y 2
#define SOURCE_X 3
#define TAPS_W 4
#define PHASE_DEPTH 5

typedef struct { int group, n, y, x; } Row;
typedef struct { int dy, dx, channel; } Step;

// A row's position within its phase, whose pixels make a grid of PHASE_H x PHASE_W.
INLINE Row position_of(PARAMETERS, const int batch, const int m) {
    const int line = OVER_PHASE_W(m), n = OVER_PHASE_H(line);
    const Row position = {batch - OVER_GROUPS(batch) * GROUPS, n, line - n * PHASE_H, m - line * PHASE_W};
    return position;
}

INLINE Row row_at_(PARAMETERS, const int batch, const int m) {
    Row row = position_of(ARGUMENTS, batch, m);
    row.y += load_phase(OVER_GROUPS(batch), SOURCE_Y);
    row.x += load_phase(OVER_GROUPS(batch), SOURCE_X);
    return row;
}

INLINE Step step_at_(PARAMETERS, const int batch, const int k) {
    const int tap = OVER_CHANNELS(k), taps_w = load_phase(OVER_GROUPS(batch), TAPS_W);
    const int i = taps_w == KERNEL_W ? OVER_KERNEL_W(tap) : tap / max(taps_w, 1);
    const Step step = {-i * STEP_H, (i * taps_w - tap) * STEP_W, k - tap * CHANNELS};
    return step;
}

INLINE void store_c_(PARAMETERS, const int batch, const int m, const int column, const Stored value) {
    const Row at = position_of(ARGUMENTS, batch, m);
    const int y = at.y * STRIDE_H + load_phase(OVER_GROUPS(batch), FIRST_Y);
    const int x = at.x * STRIDE_W + load_phase(OVER_GROUPS(batch), FIRST_X);
    if (y < OUT_H && x < OUT_W) store(at.group, at.n, y, x, column, value);
}

#define PADS 1
#define depth_of(batch) load_phase(OVER_GROUPS(batch), PHASE_DEPTH)
#define row_at(batch, m) row_at_(ARGUMENTS, batch, m)
#define step_at(batch, k) step_at_(ARGUMENTS, batch, k)
#define is_inside(row, step) ((uint)((row).y + (step).dy) < (uint)IN_H && (uint)((row).x + (step).dx) < (uint)IN_W)
#define AT(accessor, row, step, ok)                                                                                    \
    accessor((row).n, (ok) ? (row).y + (step).dy : 0, (ok) ? (row).x + (step).dx : 0, (row).group, (step).channel)
#define store_c(batch, m, n, value) store_c_(ARGUMENTS, batch, m, n, value)
