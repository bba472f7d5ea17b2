// The loader for a plain matrix product.
//
// Every product is c[batch][m][n] = sum over k of a[batch][m][k] * b[batch][k][n], for m < ROWS and n < COLUMNS. A
// loader (this file, conv.cl or deconv.cl) says what a and c are, and a core (gemm_*.cl) does the sums.
//   depth_of(batch)             how far k goes
//   row_at(batch, m)            a Row: what is the same along a row of a, worked out once
//   step_at(batch, k)           a Step: likewise for a column
//   is_inside(row, step)        false where a is padding, which it has only if PADS
//   AT(accessor, row, step, ok) calls an accessor of a for DEPTH_WIDTH elements from k on, or for any if not ok
//   store_c(batch, m, n, value) stores a vector of columns

typedef struct { int batch, m; } Row;
typedef int Step;

#define PADS 0
#define depth_of(batch) DEPTH
#define step_at(batch, k) (k)
#define is_inside(row, step) true
#define AT(accessor, row, step, ok) accessor((row).batch, (row).m, (ok) ? step : 0)
#ifdef SCALED  // b is integer codes, with a scale for each column
#define store_c(batch, m, n, value) store(batch, m, n, (value) * load_scale(batch, n))
#else
#define store_c store
#endif

INLINE Row row_at(const int batch, const int m) {
    const Row row = {batch, m};
    return row;
}
