// What the generated accessors and every kernel build on. OpenCL C 1.2 without extensions, apart from double.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define INLINE static __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)

// A kernel is written as `KERNEL name(PARAMETERS)`, with `LOCAL(float, name, [8][9]);` for an array in local memory.
// That lets it be a kernel of its own, or one of the functions in a chain, whose local arrays share one arena.
#ifdef CHAINED
#define KERNEL INLINE void
#define CONTEXT const Numbers numbers, const uint own_group, local uchar *arena
#define PASS_CONTEXT numbers, own_group, arena
#define LOCAL(T, name, sizes)                                                                                          \
    typedef T name##_array sizes;                                                                                      \
    __typeof__(&(*(local name##_array *)0)[0]) const name = *(local name##_array *)arena;                              \
    arena += (sizeof(name##_array) + 15) & -16
#define get_group_id(axis) own_group
#define get_global_id(axis) (own_group * GROUP_SIZE + get_local_id(0))
#define barrier(flags) __asm__ volatile("bar.sync 1, %0;" ::"n"(GROUP_SIZE) : "memory")
#else
#ifdef ON_ADRENO  // which alone is slowed down by knowing the size of a group
#define KERNEL kernel void
#else
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void
#endif
#define CONTEXT const Numbers numbers
#define PASS_CONTEXT numbers
#define LOCAL(T, name, sizes) local T name sizes
#endif

// The columns of the table that the host reads with the results. Those that race to set a byte write the same.
#define BAD_INDEX 0
#define OVERFLOW 1
#define STALL 2
#define CUT_SHORT 3
#define REPORT(trouble) (((global uchar *)REPORTS)[4 * numbers.row + (trouble)] = 1)

// n / d for n >= 0, where magic is 2^(31 + shift) / d rounded up, and shift is log2(d) rounded up.
INLINE int quotient(const int n, const int magic, const int shift) {
    return (uint)((ulong)((uint)n << 1) * (uint)magic >> 32) >> shift;
}

// The place along an axis that an index names, where a negative one counts from the end. Negative if there is none.
// Testing the sign of the long itself would be simpler, but Mesa 22 gets that wrong for one that was an int.
INLINE int place_along(const int size, const long index) {
    return index >= size || index < -size ? -1 : (int)index + ((int)index < 0 ? size : 0);
}

// Vectors in buffers. vloadn asks for no alignment, so most GPUs do it one element at a time.
#define READ(T, n, p) vload##n(0, p)
#define READ_ALIGNED(T, n, p) (*(global const T##n *)(p))
#define READ_HALF(T, n, p) vload_half##n(0, p)
#define READ_HALF_ALIGNED(T, n, p) widen_float##n(*(global const ushort##n *)(p))
#define WRITE(T, n, p, value) vstore##n(value, 0, p)
#define WRITE_ALIGNED(T, n, p, value) (*(global T##n *)(p) = (value))
#define WRITE_HALF(T, n, p, value) vstore_half##n(value, 0, p)
#define WRITE_HALF_ALIGNED(T, n, p, value) (*(global ushort##n *)(p) = narrow_float##n(value))

// NC4HW4 images. An address holds the channel, the column and the row in separate bit fields.
#ifdef __IMAGE_SUPPORT__
constant sampler_t NEAREST = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
#endif

INLINE int2 pixel_at(const int address, const int column_shift, const int row_shift, const int columns) {
    const int block = (address & ((1 << column_shift) - 1)) >> 2;
    const int column = (address & ((1 << row_shift) - 1)) >> column_shift;
    return (int2)(block * columns + column, address >> row_shift);
}

INLINE float lane_of(const float4 pixel, const int lane) {
    return lane < 2 ? (lane == 0 ? pixel.x : pixel.y) : (lane == 2 ? pixel.z : pixel.w);
}

// Unlike fmax and fmin, these keep NaN.
#define MAXIMUM(a, b) ((a) < (b) || (b) != (b) ? (b) : (a))
#define MINIMUM(a, b) ((a) > (b) || (b) != (b) ? (b) : (a))
#define SUM(a, b) ((a) + (b))
#define PRODUCT(a, b) ((a) * (b))
#define NONZERO(T, x) ((x) == (T)0 ? (T)1 : (x))
#define CLAMP(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))

// A vector, and its elements by an index that need not be a constant.
#define LANES_OF(T, Vector, n) union { Vector vector; T lanes[n]; }

#ifdef ON_CPU
// CPU drivers call a library for exp, some of them once for each lane. This is e^r * 2^k for |r| <= ln(2) / 2. The
// power of two is applied in two halves, so that it overflows and underflows as exp does.
#define EXP_BODY(n)                                                                                                    \
    const float##n c = CLAMP(x, -104.0f, 89.0f), shifted = c * 1.44269504f + 12582912.0f, k = shifted - 12582912.0f;   \
    const float##n r = c - k * 0.693359375f + k * 2.12194440e-4f;                                                      \
    const float##n tail = 0.5f + r * (0.166665769f + r * (0.0416664644f + r * (0.00836318609f + r * 0.00139336882f))); \
    const int##n power = as_int##n(shifted) - 0x4b400000, first = power >> 1;                                          \
    return (1 + (r + r * r * tail)) * as_float##n((first + 127) << 23) * as_float##n((power - first + 127) << 23);
#define QUICK_EXP_BODY(n) return exp_float##n(x);
// Tests of all lanes at once become one instruction, where a running maximum would go lane by lane.
#define OVERFLOWS_BODY(n)                                                                                              \
    const LANES_OF(int, int##n, sizeof(x) / 4) beyond = {(fabs(x) >= 65520.0f) & (fabs(x) < INFINITY)};                \
    int found = 0;                                                                                                     \
    UNROLL for (int lane = 0; lane < sizeof(x) / 4; ++lane) found |= beyond.lanes[lane];                               \
    return found;
#else
#define EXP_BODY(n) return exp(x);
#define QUICK_EXP_BODY(n) return exp2(x * M_LOG2E_F);  // less exact only where the result is tiny or huge
#define OVERFLOWS_BODY(n)                                                                                              \
    const LANES_OF(float, float##n, sizeof(x) / 4) size = {fabs(x) + x * 0};  /* NaN for infinity, which fits */       \
    float largest = 0;                                                                                                 \
    UNROLL for (int lane = 0; lane < sizeof(x) / 4; ++lane) largest = fmax(largest, size.lanes[lane]);                 \
    return largest >= 65520.0f;
#endif

// The functions of float vectors of n elements. erf and tanh are rational minimax fits, within 5e-7 relative error.
#define DEFINE_MATH(n)                                                                                                 \
    INLINE float##n exp_float##n(const float##n x) { EXP_BODY(n) }                                                     \
    INLINE float##n quick_exp_float##n(const float##n x) { QUICK_EXP_BODY(n) }                                         \
    INLINE float##n sigmoid_float##n(const float##n x) { return 1 / (1 + quick_exp_float##n(-x)); }                    \
    INLINE float##n erf_float##n(const float##n x) {                                                                   \
        const float##n s = x * x < 15.21f ? x * x : 15.21f;                                                            \
        const float##n y = x * (1.12837911f + s * (0.189666674f + s * (0.0526680648f + s * (0.00373833976f             \
                               + s * (2.85062124e-4f + s * 2.06647542e-6f)))))                                         \
                         / (1 + s * (0.501420498f + s * (0.113818899f + s * (0.0149142649f                             \
                              + s * (0.0011573747f + s * 3.82700382e-5f)))));                                          \
        return CLAMP(y, -1.0f, 1.0f);                                                                                  \
    }                                                                                                                  \
    INLINE float##n tanh_float##n(const float##n x) {                                                                  \
        const float##n s = x * x < 81.0f ? x * x : 81.0f;                                                              \
        const float##n y = x * (1 + s * (0.133810312f + s * (0.00349559449f + s * (2.0609179e-5f                       \
                                  + s * 1.33547822e-8f))))                                                             \
                         / (1 + s * (0.467143476f + s * (0.0258770064f + s * (3.28564493e-4f + s * 7.77661057e-7f)))); \
        return CLAMP(y, -1.0f, 1.0f);                                                                                  \
    }                                                                                                                  \
    INLINE float##n widen_float##n(const ushort##n bits) { return vload_half##n(0, (const half *)&bits); }             \
    INLINE ushort##n narrow_float##n(const float##n x) {                                                               \
        ushort##n bits;                                                                                                \
        vstore_half##n(x, 0, (half *)&bits);                                                                           \
        return bits;                                                                                                   \
    }                                                                                                                  \
    INLINE float##n round_to_half_float##n(const float##n x) { return widen_float##n(narrow_float##n(x)); }            \
    INLINE bool overflows_float##n(const float##n x) { OVERFLOWS_BODY(n) }
