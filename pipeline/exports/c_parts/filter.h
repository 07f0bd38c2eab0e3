// The first byte of a texel.
PREFIX_INLINE const unsigned char *PREFIX_texel(const unsigned char *texels, int level, int x, int y) {
    return texels + PREFIX_CHANNELS * (PREFIX_starts[level] + (size_t)y * (size_t)PREFIX_widths[level] + (size_t)x);
}

// Brings a texture coordinate into [0, 1]. A NaN becomes 0, so that no look-up leaves the texture.
PREFIX_INLINE float PREFIX_wrapped(float s) {
    if (PREFIX_REPEATS) s -= floorf(s);
    if (PREFIX_MIRRORS) s = fabsf(s - 2.0f * floorf(0.5f * s + 0.5f));
    s = s > 0.0f ? s : 0.0f;
    return s < 1.0f ? s : 1.0f;
}

// The two rows, or columns, between which a look-up interpolates, and the weight of the second.
typedef struct { int first; int second; float fraction; } PREFIX_Taps;

PREFIX_INLINE PREFIX_Taps PREFIX_taps(float s, int size) {
    const float position = s * (float)size + 0.5f;
    const int second = (int)position;
    PREFIX_Taps taps;
    taps.first = second > 0 ? second - 1 : PREFIX_REPEATS * (size - 1);
    taps.second = second < size ? second : !PREFIX_REPEATS * (size - 1);
    taps.fraction = position - (float)second;
    return taps;
}

// Adds one level's bilinear look-up, times a weight, to `sums`.
PREFIX_INLINE void PREFIX_add_level(const unsigned char *texels, int level, float s, float t, float weight,
                                    float *sums) {
    const PREFIX_Taps x = PREFIX_taps(s, PREFIX_widths[level]);
    const PREFIX_Taps y = PREFIX_taps(t, PREFIX_heights[level]);
    PREFIX_UNROLL for (int corner = 0; corner < 4; ++corner) {
        const int is_right = corner % 2;
        const int is_below = corner / 2;
        const unsigned char *bytes =
            PREFIX_texel(texels, level, is_right ? x.second : x.first, is_below ? y.second : y.first);
        const float area = (is_right ? x.fraction : 1.0f - x.fraction) * (is_below ? y.fraction : 1.0f - y.fraction);
        PREFIX_UNROLL for (int k = 0; k < PREFIX_CHANNELS; k += 4) PREFIX_add_bytes(sums + k, weight * area, bytes + k);
    }
}

// Filters the bytes trilinearly, as a GPU's sampler does. `level` must be in the texture's range.
static inline void PREFIX_filter(const unsigned char *texels, float level, float s, float t, float *bytes) {
    const int finer = (int)level;
    const float fraction = level - (float)finer;
    float sums[PREFIX_CHANNELS] = {0};
    s = PREFIX_wrapped(s);
    t = PREFIX_wrapped(t);
    PREFIX_add_level(texels, finer, s, t, 1.0f - fraction, sums);
    if (fraction > 0.0f) PREFIX_add_level(texels, finer + 1, s, t, fraction, sums);
    for (int channel = 0; channel < PREFIX_CHANNELS; ++channel) bytes[channel] = sums[channel];
}
