// A vector holds PREFIX_LANES floats. With gcc and clang it is a SIMD register, whatever the flags. With any other
// compiler, or if PREFIX_PLAIN is defined, it is one float, and all of this file is standard C.
#if (defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 10)) && (defined(__SSE2_MATH__) || defined(__aarch64__)) \
    && !defined(__CUDACC__) && !defined(PREFIX_PLAIN)

#ifdef __AVX2__
#define PREFIX_LANES 8
#else
#define PREFIX_LANES 4
#endif
#define PREFIX_INLINE static inline __attribute__((always_inline))
#define PREFIX_ALIGNED __attribute__((aligned(32)))
#ifdef __clang__
#define PREFIX_UNROLL _Pragma("unroll")
#else
#define PREFIX_UNROLL _Pragma("GCC unroll 8")
#endif

typedef float PREFIX_Vector __attribute__((vector_size(4 * PREFIX_LANES)));
typedef int PREFIX_Mask __attribute__((vector_size(4 * PREFIX_LANES)));
typedef float PREFIX_Unaligned __attribute__((vector_size(4 * PREFIX_LANES), aligned(4), may_alias));

PREFIX_INLINE PREFIX_Vector PREFIX_load(const float *from) { return *(const PREFIX_Unaligned *)from; }
PREFIX_INLINE void PREFIX_store(float *to, PREFIX_Vector x) { *(PREFIX_Unaligned *)to = x; }

PREFIX_INLINE PREFIX_Vector PREFIX_splat(float x) {
    const PREFIX_Vector zero = {0};
    return x - zero;
}

PREFIX_INLINE PREFIX_Vector PREFIX_select(PREFIX_Mask mask, PREFIX_Vector a, PREFIX_Vector b) {
    return (PREFIX_Vector)((mask & (PREFIX_Mask)a) | (~mask & (PREFIX_Mask)b));
}

PREFIX_INLINE PREFIX_Vector PREFIX_relu(PREFIX_Vector x) { return (PREFIX_Vector)((x > 0.0f) & (PREFIX_Mask)x); }
PREFIX_INLINE PREFIX_Vector PREFIX_abs(PREFIX_Vector x) { return (PREFIX_Vector)((PREFIX_Mask)x & 0x7fffffff); }

// The logarithm of a positive number. With x = 2^e m and m near 1, log m = 2 atanh((m - 1) / (m + 1)).
PREFIX_INLINE PREFIX_Vector PREFIX_log(PREFIX_Vector x) {
    const PREFIX_Mask offset = (PREFIX_Mask)x - 0x3f3504f3; // the bits of sqrt(1/2)
    const PREFIX_Vector e = __builtin_convertvector(offset >> 23, PREFIX_Vector);
    const PREFIX_Vector m = (PREFIX_Vector)((offset & 0x7fffff) + 0x3f3504f3);
    const PREFIX_Vector z = (m - 1.0f) / (m + 1.0f);
    const PREFIX_Vector z2 = z * z;
    const PREFIX_Vector series = (2.0f + z2 * (2.0f / 3)) + z2 * z2 * (2.0f / 5 + z2 * (2.0f / 7));
    return e * 0.69314718f + z * series;
}

// With x = n log 2 + r and r near 0, exp x = 2^n exp r. It is 0 below -87, and stops growing at 88.
PREFIX_INLINE PREFIX_Vector PREFIX_exp(PREFIX_Vector x) {
    const PREFIX_Mask is_positive = x > -87.0f;
    const PREFIX_Vector zero = PREFIX_splat(0.0f);
    const PREFIX_Vector safe = PREFIX_select(is_positive, PREFIX_select(x < 88.0f, x, PREFIX_splat(88.0f)), zero);
    const PREFIX_Mask exponent = __builtin_convertvector(safe * 1.44269504f + 127.5f, PREFIX_Mask); // n + 127
    const PREFIX_Vector n = __builtin_convertvector(exponent - 127, PREFIX_Vector);
    const PREFIX_Vector r = (safe - n * 0.693359375f) + n * 2.12194440e-4f; // log 2 in two parts, the first exact
    const PREFIX_Vector r2 = r * r;
    const PREFIX_Vector tail = (1.0f / 24 + r * (1.0f / 120)) + r2 * (1.0f / 720);
    const PREFIX_Vector series = (1.0f + r) + r2 * ((0.5f + r * (1.0f / 6)) + r2 * tail);
    return PREFIX_select(is_positive, series * (PREFIX_Vector)(exponent << 23), zero);
}

// Stores eight numbers as whole vectors. If they were stored one by one, loading a vector of them would stall.
PREFIX_INLINE void PREFIX_pack(float *to, float a, float b, float c, float d, float e, float f, float g, float h) {
#if PREFIX_LANES == 8
    const PREFIX_Vector all = {a, b, c, d, e, f, g, h};
    PREFIX_store(to, all);
#else
    const PREFIX_Vector low = {a, b, c, d};
    const PREFIX_Vector high = {e, f, g, h};
    PREFIX_store(to, low);
    PREFIX_store(to + 4, high);
#endif
}

// Adds four bytes, times a weight, to four sums. Each lane masks its own byte of one word, and is then scaled down.
PREFIX_INLINE void PREFIX_add_bytes(float *sums, float weight, const unsigned char *bytes) {
    typedef int Ints __attribute__((vector_size(16)));
    typedef float Floats __attribute__((vector_size(16), aligned(4), may_alias));
    const unsigned word = bytes[0] | (unsigned)bytes[1] << 8 | (unsigned)bytes[2] << 16 | (unsigned)bytes[3] << 24;
    const Ints words = {(int)word, (int)word, (int)word, (int)(word >> 8)};
    const Ints masks = {0xff, 0xff00, 0xff0000, 0xff0000};
    const Floats scales = {1.0f, 1.0f / 0x100, 1.0f / 0x10000, 1.0f / 0x10000};
    *(Floats *)sums += weight * scales * __builtin_convertvector(words & masks, Floats);
}

#if PREFIX_LANES == 8 && __has_builtin(__builtin_ia32_sqrtps256)
#define PREFIX_SQRT __builtin_ia32_sqrtps256
#elif PREFIX_LANES == 4 && __has_builtin(__builtin_ia32_sqrtps)
#define PREFIX_SQRT __builtin_ia32_sqrtps
#endif

#else

#define PREFIX_LANES 1
#define PREFIX_INLINE static inline
#define PREFIX_ALIGNED
#define PREFIX_UNROLL

typedef float PREFIX_Vector;
typedef int PREFIX_Mask;

PREFIX_INLINE float PREFIX_load(const float *from) { return *from; }
PREFIX_INLINE void PREFIX_store(float *to, float x) { *to = x; }
PREFIX_INLINE float PREFIX_splat(float x) { return x; }
PREFIX_INLINE float PREFIX_select(int mask, float a, float b) { return mask ? a : b; }
PREFIX_INLINE float PREFIX_relu(float x) { return 0.5f * (x + fabsf(x)); } // with no branch to mispredict
PREFIX_INLINE float PREFIX_abs(float x) { return fabsf(x); }
PREFIX_INLINE float PREFIX_log(float x) { return logf(x); }
PREFIX_INLINE float PREFIX_exp(float x) { return expf(x); }

PREFIX_INLINE void PREFIX_pack(float *to, float a, float b, float c, float d, float e, float f, float g, float h) {
    const float all[8] = {a, b, c, d, e, f, g, h};
    for (int k = 0; k < 8; ++k) to[k] = all[k];
}

PREFIX_INLINE void PREFIX_add_bytes(float *sums, float weight, const unsigned char *bytes) {
    for (int k = 0; k < 4; ++k) sums[k] += weight * bytes[k];
}

#endif

// Applies a function of math.h to each lane.
PREFIX_INLINE PREFIX_Vector PREFIX_each(float (*function)(float), PREFIX_Vector x) {
    float lanes[PREFIX_LANES];
    PREFIX_store(lanes, x);
    for (int lane = 0; lane < PREFIX_LANES; ++lane) lanes[lane] = function(lanes[lane]);
    return PREFIX_load(lanes);
}

PREFIX_INLINE PREFIX_Vector PREFIX_sqrt(PREFIX_Vector x) {
#ifdef PREFIX_SQRT
    return PREFIX_SQRT(x);
#else
    return PREFIX_each(sqrtf, x);
#endif
}

// Up to eight vectors of one sample's outputs. Eight sums in registers keep the multipliers busy, so where there are
// fewer vectors, each gets several sums, which take the inputs in turn.
PREFIX_INLINE void PREFIX_layer_block(int vectors, int inputs, int width, const float *weights, const float *x,
                                      const float *start, float *y) {
    const int turns = vectors == 1 ? 4 : 8 / vectors;
    PREFIX_Vector sums[8];
    int row = 0;
    PREFIX_UNROLL for (int k = 0; k < 8; ++k)
        sums[k] = k < vectors ? PREFIX_load(start + k * PREFIX_LANES) : PREFIX_splat(0.0f);
    for (; row + turns <= inputs; row += turns) {
        PREFIX_UNROLL for (int k = 0; k < 8; ++k) {
            const int i = row + k / vectors;
            if (k < turns * vectors) sums[k] += x[i] * PREFIX_load(weights + i * width + k % vectors * PREFIX_LANES);
        }
    }
    PREFIX_UNROLL for (int k = 0; k < 8; ++k) { // the inputs that are left over
        const int i = row + k / vectors;
        if (i < inputs) sums[k] += x[i] * PREFIX_load(weights + i * width + k % vectors * PREFIX_LANES);
    }
    PREFIX_UNROLL for (int k = 7; k >= 0; --k) {
        if (k < vectors) PREFIX_store(y + k * PREFIX_LANES, sums[k]);
        else if (k < turns * vectors) sums[k % vectors] += sums[k];
    }
}

// y = start + x weights, for one sample. `weights` is [inputs][width]. `start` and `y` are padded to `width` too.
PREFIX_INLINE void PREFIX_layer(int inputs, int outputs, int width, const float *weights, const float *x,
                                const float *start, float *y) {
    const int vectors = (outputs + PREFIX_LANES - 1) / PREFIX_LANES;
    const int last = vectors / 8 * 8 * PREFIX_LANES;
    for (int j = 0; j < last; j += 8 * PREFIX_LANES)
        PREFIX_layer_block(8, inputs, width, weights + j, x, start + j, y + j);
    if (vectors % 8) PREFIX_layer_block(vectors % 8, inputs, width, weights + last, x, start + last, y + last);
}

// Up to eight outputs of a vector of samples.
PREFIX_INLINE void PREFIX_wide_block(int outputs, int inputs, int width, const float *weights, const PREFIX_Vector *x,
                                     PREFIX_Vector *y) {
    PREFIX_Vector sums[8];
    PREFIX_UNROLL for (int k = 0; k < 8; ++k) sums[k] = PREFIX_splat(weights[inputs * width + k]);
    for (int i = 0; i < inputs; ++i) {
        PREFIX_UNROLL for (int k = 0; k < 8; ++k)
            if (k < outputs) sums[k] += x[i] * weights[i * width + k];
    }
    PREFIX_UNROLL for (int k = 0; k < 8; ++k)
        if (k < outputs) y[k] = sums[k];
}

// A layer for a vector of samples. `weights` is [inputs + 1][width], with the bias as its last row.
PREFIX_INLINE void PREFIX_wide_layer(int inputs, int outputs, int width, const float *weights, const PREFIX_Vector *x,
                                     PREFIX_Vector *y) {
    const int last = outputs / 8 * 8;
    for (int j = 0; j < last; j += 8) PREFIX_wide_block(8, inputs, width, weights + j, x, y + j);
    if (outputs % 8) PREFIX_wide_block(outputs % 8, inputs, width, weights + last, x, y + last);
}
