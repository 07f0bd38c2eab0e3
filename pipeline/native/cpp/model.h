// Written by python -m pipeline.export.
// What plugin.cpp knows of a model. Each model_N.cpp defines one, and needs none of Mitsuba's headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace neural_export {

// A file is known by its size and its CRC-32.
struct Digest {
    uint64_t size;
    uint32_t crc;
};

// Where the plugin gets a parameter's value.
enum class Role { UV, FOOTPRINT, VALUE, CODE };

// One argument of a model. The values of all its parameters, laid end to end, start its point.
struct Parameter {
    Role role;
    size_t length;
    const char *property;
    float initial[3]; // of a VALUE, with the range that it was trained on
    double low[3];
    double high[3];
    size_t member_count; // of a CODE
    const char *const *member_names;
    const float *member_codes; // [member_count][length]
};

// A point ends with the x and y of dp_du and of dp_dv, in the shading frame. A model whose axes follow uv reads them.
constexpr size_t TANGENT_LENGTH = 4;

struct Colour {
    float rgb[3];
};

struct Sample {
    float wo[3];
    float pdf; // 0 if it failed
    float is_delta;
    Colour delta_weight; // a smooth sample's weight is the value over the pdf
    float eta;
    float component;
};

// The functions of a model when only some of its components are wanted.
struct Selection {
    float (*scale)(const float *prepared, const float *wo, float is_radiance); // times `network`, it is the value
    float (*pdf)(const float *prepared, const float *wo);
    Sample (*sample)(const float *prepared, float choice, const float *square, float is_radiance);
};

struct Model {
    const char *name;
    Digest file;

    size_t parameter_count;
    const Parameter *parameters;
    size_t point_length;

    size_t component_count;
    const uint32_t *component_flags;

    const char *latents_file; // in plugins/, or null if there is no texture
    Digest latents;
    float texels_per_area;
    float bump_uv_size; // 0 if it is no bump map
    bool reads_tangents;

    void (*prepare)(const float *wi, const float *point, const unsigned char *texels, float *prepared);
    Colour (*network)(const float *prepared, const float *wo, const unsigned char *texels);
    Colour (*albedo)(const float *prepared);
    Colour (*null_transmission)(const float *prepared);
    const Selection *selections; // by a mask with a bit for each wanted component
};

} // namespace neural_export
