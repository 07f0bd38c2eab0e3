// Written by python -m pipeline.export.
// A Mitsuba BSDF for scalar_rgb and scalar_spectral that runs the models of models.h.
//
//   filename     the model file that was exported. It may be left out if the plugin has only one model
//   level        a textured model's MIP level, or "auto", the default
//   pixel_angle  the angle between neighbouring camera samples, from which "auto" works the level out
//   member       of a collection; or a blend, as "name: 0.3, other: 0.7"
//   A family takes each of its parameters as a number, a colour or a texture.

#include <mitsuba/core/fresolver.h>
#include <mitsuba/core/mmap.h>
#include <mitsuba/core/properties.h>
#include <mitsuba/core/string.h>
#include <mitsuba/render/bsdf.h>
#include <mitsuba/render/shape.h>
#include <mitsuba/render/texture.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <optional>
#include <sstream>

#include "models.h"

namespace neural_export {
namespace {

using namespace mitsuba;

// Files

bool has_digest(const MemoryMappedFile &file, Digest digest) {
    if (file.size() != digest.size)
        return false;
    uint32_t table[256];
    for (uint32_t byte = 0; byte < 256; ++byte) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; ++bit)
            table[byte] = (table[byte] >> 1) ^ (table[byte] & 1 ? 0xedb88320u : 0u);
    }
    const auto *bytes = static_cast<const unsigned char *>(file.data());
    uint32_t crc = ~0u;
    for (size_t index = 0; index < digest.size; ++index)
        crc = table[(crc ^ bytes[index]) & 0xff] ^ (crc >> 8);
    return ~crc == digest.crc;
}

// The weights are compiled in, so `filename` only chooses among the models, by the file's content.
const Model &find_model(const Properties &props) {
    if (!props.has_property("filename")) {
        if (std::size(MODELS) > 1)
            Throw("This plugin has %d models, so it needs the filename of one.", std::size(MODELS));
        return *MODELS[0];
    }
    fs::path path = file_resolver()->resolve(props.get<std::string_view>("filename"));
    if (fs::is_directory(path))
        path = path / fs::path("model.safetensors");
    if (!fs::is_regular_file(path))
        Throw("%s does not exist. Check the path.", path.string());
    ref<MemoryMappedFile> file = new MemoryMappedFile(path);
    for (const Model *model : MODELS)
        if (has_digest(*file, model->file))
            return *model;
    Throw("%s is not a model that this plugin was built from. Export it with to=mitsuba.", path.string());
}

ref<MemoryMappedFile> map_latents(const Model &model) {
    const fs::path path = file_resolver()->resolve(fs::path("plugins") / fs::path(model.latents_file));
    if (!fs::is_regular_file(path))
        Throw("%s is missing. It must stay beside the plugin.", path.string());
    ref<MemoryMappedFile> file = new MemoryMappedFile(path);
    if (!has_digest(*file, model.latents))
        Throw("%s is not the file that this plugin was built with. Export again.", path.string());
    return file;
}

// Properties

std::optional<double> parse_number(const std::string &text) {
    std::istringstream stream(text);
    stream.imbue(std::locale::classic());
    double number;
    char rest;
    if (!(stream >> number) || stream >> rest)
        return std::nullopt;
    return number;
}

std::optional<double> number_in(const Properties &props, const char *name) {
    if (props.type(name) == Properties::Type::Float)
        return props.get<double>(name);
    if (props.type(name) == Properties::Type::Integer)
        return double(props.get<int64_t>(name));
    return std::nullopt;
}

// Returns nothing for "auto".
std::optional<float> read_level(const Properties &props) {
    if (!props.has_property("level"))
        return std::nullopt;
    std::optional<double> level = number_in(props, "level");
    if (props.type("level") == Properties::Type::String) {
        const std::string text(props.get<std::string_view>("level"));
        if (text == "auto")
            return std::nullopt;
        level = parse_number(text);
    }
    if (!(level && *level >= 0 && std::isfinite(*level)))
        Throw("level=%s is not known. Use auto, or a number from 0, the finest.", props.as_string("level"));
    return float(*level);
}

// Returns the weights in a text such as "gold: 0.3, chalk: 0.7". A text of another form is one name.
std::map<std::string, double> parse_blend(const std::string &text) {
    std::map<std::string, double> weights;
    std::istringstream parts(text + ",");
    for (std::string part; std::getline(parts, part, ',');) {
        const size_t colon = part.rfind(':');
        const std::optional<double> weight = parse_number(part.substr(colon + 1));
        if (colon == std::string::npos || !weight)
            return { { text, 1.0 } };
        weights[std::string(string::trim(part.substr(0, colon)))] = *weight;
    }
    return weights;
}

void read_code(const Properties &props, const Parameter &parameter, float *code) {
    const std::vector<std::string> names(parameter.member_names, parameter.member_names + parameter.member_count);
    std::string list;
    for (const std::string &name : names)
        list += (list.empty() ? "" : ", ") + name;
    list = list.substr(0, 2000);
    if (!props.has_property("member"))
        Throw("This model is a collection. Name a member: %s.", list);
    props.mark_queried("member");

    // A name may look like a number, and so have been given as one.
    const bool is_text = props.type("member") == Properties::Type::String;
    const std::string member = is_text ? std::string(props.get<std::string_view>("member")) : props.as_string("member");
    std::map<std::string, double> weights = { { member, 1.0 } };
    if (std::find(names.begin(), names.end(), member) == names.end())
        weights = parse_blend(member);

    std::vector<double> sums(parameter.length);
    double total = 0;
    bool has_negative = false;
    for (const auto &[name, weight] : weights) {
        const size_t row = std::find(names.begin(), names.end(), name) - names.begin();
        if (row == names.size())
            Throw("The collection has no member '%s'. It has: %s.", name, list);
        for (size_t index = 0; index < parameter.length; ++index)
            sums[index] += weight * double(parameter.member_codes[row * parameter.length + index]);
        total += weight;
        has_negative |= weight < 0;
    }
    if (has_negative || !(total > 0 && std::isfinite(total)))
        Throw("A blend needs weights of 0 or more, and not all 0. It has %s.", member);
    for (size_t index = 0; index < parameter.length; ++index)
        code[index] = float(sums[index] / total);
}

// Reads a family's parameter that is not a texture.
void read_value(const Properties &props, const Parameter &parameter, float *value) {
    const char *name = parameter.property;
    if (!props.has_property(name)) {
        std::copy_n(parameter.initial, parameter.length, value);
        return;
    }
    std::optional<Color<float, 3>> given;
    if (const std::optional<double> number = number_in(props, name))
        given = Color<float, 3>(float(*number));
    else if (props.type(name) == Properties::Type::Color)
        given = props.get<Color<float, 3>>(name);
    else if (props.type(name) == Properties::Type::Vector)
        given = Color<float, 3>(props.get<Vector<float, 3>>(name));
    const bool is_colour = parameter.length == 3;
    if (!given || (!is_colour && dr::min(*given) != dr::max(*given)))
        Throw("%s must be a %s or a texture.", name, is_colour ? "colour" : "number");

    for (size_t index = 0; index < parameter.length; ++index) {
        const double low = parameter.low[index];
        const double high = parameter.high[index];
        const double slack = 1e-6 * std::max(std::abs(low), std::abs(high)); // an end itself, rounded to a float
        value[index] = (*given)[index];
        if (!(low - slack <= double(value[index]) && double(value[index]) <= high + slack))
            Throw("%s=%g is outside the trained range, %g to %g.", name, value[index], low, high);
    }
}

// The hit that this thread prepared last. An integrator asks several things of one hit, in separate calls.
struct LastHit {
    const Model *model;
    float arguments[3 + MAX_POINT_LENGTH]; // wi, and then the point
    float prepared[MAX_PREPARED_LENGTH];
};
thread_local LastHit last_hit;

template <typename Float, typename Spectrum> class NeuralBSDF final : public BSDF<Float, Spectrum> {
public:
    MI_IMPORT_BASE(BSDF, m_flags, m_components)
    MI_IMPORT_TYPES(Texture)

    NeuralBSDF(const Properties &props) : Base(props), m_model(find_model(props)) {
        if (props.get<bool>("trainable", false))
            Throw("trainable needs the Python plugin, in a variant with _ad_ in its name.");
        props.mark_queried("shared"); // it concerns only Dr.Jit's kernels
        props.mark_queried("level");  // a model with no texture is the same at every level
        if (m_model.latents_file) {
            m_latents = map_latents(m_model);
            m_texels = static_cast<const unsigned char *>(m_latents->data());
        }

        uint32_t common_flags = 0;
        size_t start = 0;
        for (size_t index = 0; index < m_model.parameter_count; ++index) {
            common_flags |= bind(props, m_model.parameters[index], start);
            start += m_model.parameters[index].length;
        }
        m_flags = 0;
        for (size_t index = 0; index < m_model.component_count; ++index) {
            m_components.push_back(m_model.component_flags[index] | common_flags);
            m_flags |= m_components.back();
        }
    }

    Spectrum eval(const BSDFContext &ctx, const SurfaceInteraction3f &si, const Vector3f &wo,
                  Mask active) const override {
        const Selection *selection = select(ctx, active);
        return selection ? lifted(value(ctx, *selection, prepare(ctx, si), wo.data()), si) : Spectrum(0.f);
    }

    Float pdf(const BSDFContext &ctx, const SurfaceInteraction3f &si, const Vector3f &wo, Mask active) const override {
        const Selection *selection = select(ctx, active);
        return selection ? selection->pdf(prepare(ctx, si), wo.data()) : 0.f;
    }

    std::pair<Spectrum, Float> eval_pdf(const BSDFContext &ctx, const SurfaceInteraction3f &si, const Vector3f &wo,
                                        Mask active) const override {
        const Selection *selection = select(ctx, active);
        if (!selection)
            return { 0.f, 0.f };
        const float *prepared = prepare(ctx, si);
        return { lifted(value(ctx, *selection, prepared, wo.data()), si), selection->pdf(prepared, wo.data()) };
    }

    std::pair<BSDFSample3f, Spectrum> sample(const BSDFContext &ctx, const SurfaceInteraction3f &si, Float sample1,
                                             const Point2f &sample2, Mask active) const override {
        BSDFSample3f bs = dr::zeros<BSDFSample3f>();
        const Selection *selection = select(ctx, active);
        if (!selection)
            return { bs, 0.f };
        const float *prepared = prepare(ctx, si);
        const Sample drawn = selection->sample(prepared, sample1, sample2.data(), is_radiance(ctx));

        bs.wo = Vector3f(drawn.wo[0], drawn.wo[1], drawn.wo[2]);
        bs.pdf = drawn.pdf;
        bs.eta = drawn.eta;
        bs.sampled_component = uint32_t(drawn.component);
        bs.sampled_type = m_components[bs.sampled_component] & +BSDFFlags::All;
        if (!(drawn.pdf > 0.f))
            return { bs, 0.f };
        if (drawn.is_delta > 0.f)
            return { bs, lifted(colour(drawn.delta_weight), si) };
        return { bs, lifted(value(ctx, *selection, prepared, drawn.wo) / drawn.pdf, si) };
    }

    Spectrum eval_null_transmission(const SurfaceInteraction3f &si, Mask active) const override {
        if (!(active && has_flag(m_flags, BSDFFlags::Null)))
            return 0.f;
        return lifted(colour(m_model.null_transmission(prepare(BSDFContext(), si))), si);
    }

    Spectrum eval_diffuse_reflectance(const SurfaceInteraction3f &si, Mask active) const override {
        return active ? lifted(colour(m_model.albedo(prepare(BSDFContext(), si))), si) : Spectrum(0.f);
    }

    std::string to_string() const override { return tfm::format("NeuralBSDF[material=\"%s\", native]", m_model.name); }

    MI_DECLARE_CLASS(NeuralBSDF)

private:
    // A parameter whose value comes from the hit.
    struct Binding {
        const Parameter *parameter;
        size_t start; // in the point
        ref<Texture> texture;
    };

    // Finds the source of the parameter that starts at this place of the point, and returns the flags that it implies.
    uint32_t bind(const Properties &props, const Parameter &parameter, size_t start) {
        const char *name = parameter.property;
        if (parameter.role == Role::CODE) {
            read_code(props, parameter, m_point + start);
            return 0;
        }
        if (parameter.role == Role::UV) {
            m_bindings.push_back({ &parameter, start, nullptr });
            return +BSDFFlags::SpatiallyVarying;
        }
        if (parameter.role == Role::FOOTPRINT) {
            m_pixel_angle = props.get<float>("pixel_angle", 0.f);
            if (const std::optional<float> level = read_level(props)) {
                m_point[start] = *level;
                return 0;
            }
            m_bindings.push_back({ &parameter, start, nullptr });
            return +BSDFFlags::NeedsDifferentials;
        }
        if (Texture *texture = props.try_get<Texture>(name)) {
            m_bindings.push_back({ &parameter, start, texture });
            return +BSDFFlags::SpatiallyVarying;
        }
        read_value(props, parameter, m_point + start);
        return 0;
    }

    static bool is_radiance(const BSDFContext &ctx) { return ctx.mode == TransportMode::Radiance; }

    static Color3f colour(const Colour &c) { return Color3f(c.rgb[0], c.rgb[1], c.rgb[2]); }

    // Returns the functions for the components that the integrator asks for, or null if there are none.
    const Selection *select(const BSDFContext &ctx, bool active) const {
        uint32_t wanted = 0;
        for (uint32_t index = 0; index < m_model.component_count; ++index)
            wanted |= uint32_t(ctx.is_enabled(BSDFFlags(m_components[index] & +BSDFFlags::All), index)) << index;
        return active && wanted ? m_model.selections + wanted : nullptr;
    }

    Color3f value(const BSDFContext &ctx, const Selection &selection, const float *prepared, const float *wo) const {
        const float scale = selection.scale(prepared, wo, is_radiance(ctx));
        return scale > 0.f ? colour(m_model.network(prepared, wo, m_texels)) * scale : Color3f(0.f);
    }

    // Returns the work of a hit, which stays valid until this thread's next call.
    const float *prepare(const BSDFContext &ctx, const SurfaceInteraction3f &si) const {
        float arguments[3 + MAX_POINT_LENGTH] = { si.wi.x(), si.wi.y(), si.wi.z() };
        float *point = arguments + 3;
        std::memcpy(point, m_point, sizeof(m_point));
        for (const Binding &binding : m_bindings)
            read_binding(binding, ctx, si, point + binding.start);
        if (m_model.reads_tangents) {
            const Vector3f du = si.sh_frame.to_local(si.dp_du);
            const Vector3f dv = si.sh_frame.to_local(si.dp_dv);
            const float tangents[TANGENT_LENGTH] = { du.x(), du.y(), dv.x(), dv.y() };
            std::memcpy(point + m_model.point_length - TANGENT_LENGTH, tangents, sizeof(tangents));
        }

        LastHit &hit = last_hit;
        if (hit.model != &m_model || std::memcmp(hit.arguments, arguments, sizeof(arguments)) != 0) {
            m_model.prepare(arguments, point, m_texels, hit.prepared);
            hit.model = &m_model;
            std::memcpy(hit.arguments, arguments, sizeof(arguments));
        }
        return hit.prepared;
    }

    void read_binding(const Binding &binding, const BSDFContext &ctx, const SurfaceInteraction3f &si,
                      float *numbers) const {
        if (binding.parameter->role == Role::UV) {
            std::copy_n(si.uv.data(), 2, numbers);
        } else if (binding.parameter->role == Role::FOOTPRINT) {
            // The length of a ray from a lamp says nothing of a pixel's footprint.
            numbers[0] = is_radiance(ctx) ? level_at(si) : 0.f;
        } else if (binding.parameter->length == 3) {
            const Color3f rgb = binding.texture->eval_3(si, true);
            std::copy_n(rgb.data(), 3, numbers);
        } else {
            numbers[0] = binding.texture->eval_1(si, true);
        }
    }

    // Returns the level whose texel has the area of one sample's footprint, or 0 where that is not known.
    float level_at(const SurfaceInteraction3f &si) const {
        float area = INFINITY; // in uv
        if (m_pixel_angle != 0.f) {
            const float on_surface = dr::square(si.t * m_pixel_angle) / std::max(std::abs(si.wi.z()), MIN_COSINE);
            area = on_surface / dr::norm(dr::cross(si.dp_du, si.dp_dv));
        }
        const float from_partials = std::abs(si.duv_dx.x() * si.duv_dy.y() - si.duv_dx.y() * si.duv_dy.x());
        if (from_partials > 0.f)
            area = std::min(area, from_partials);
        if (!(area > 0.f && area < INFINITY) || has_made_up_tangents(si) || is_stretched_bump(si))
            return 0.f;
        return 0.5f * std::log2(area * m_model.texels_per_area);
    }

    // A bump map's blur is right only on a surface like the one that it was fitted on.
    bool is_stretched_bump(const SurfaceInteraction3f &si) const {
        const auto is_stretched = [&](const Vector3f &step) {
            const float stretch = dr::norm(step) / m_model.bump_uv_size;
            return !(std::max(stretch, 1.f / stretch) <= MAX_BUMP_STRETCH);
        };
        return m_model.bump_uv_size > 0.f && (is_stretched(si.dp_du) || is_stretched(si.dp_dv));
    }

    // On a mesh with no uvs, and on a triangle whose uvs span no area, Mitsuba fills in dp_du and dp_dv.
    static bool has_made_up_tangents(const SurfaceInteraction3f &si) {
        if (!(si.shape && si.shape->is_mesh()))
            return false;
        if (si.instance) { // it has turned and scaled them, but they still span a perfect square
            const float length2 = dr::squared_norm(si.dp_du);
            const float skew = std::abs(dr::dot(si.dp_du, si.dp_dv)) + std::abs(dr::squared_norm(si.dp_dv) - length2);
            return skew < 1e-5f * length2;
        }
        // A floor with one unit of uv to the metre has the same tangents, but for the signs of their zeros.
        const Vector3f normal = dr::mulsign(Vector3f(si.n), dr::dot(dr::cross(si.dp_du, si.dp_dv), si.n));
        const auto [s, t] = coordinate_system(normal);
        const size_t size = 3 * sizeof(float);
        return std::memcmp(si.dp_du.data(), s.data(), size) == 0 && std::memcmp(si.dp_dv.data(), t.data(), size) == 0;
    }

    // Spreads red, green and blue over three bands that sum to one. No wavelength exceeds the largest channel.
    static Spectrum lifted(const Color3f &rgb, [[maybe_unused]] const SurfaceInteraction3f &si) {
        if constexpr (is_spectral_v<Spectrum>) {
            const auto band = [&](const float (&row)[3]) {
                return dr::clip(dr::dot(rgb, Color3f(row[0], row[1], row[2])), 0.f, dr::max(rgb));
            };
            const auto past = [&](float edge) {
                return Spectrum(dr::clip((si.wavelengths - edge) / (2 * BAND_SOFTNESS) + 0.5f, 0.f, 1.f));
            };
            const Spectrum past_blue = past(BAND_EDGES[0]);
            const Spectrum past_green = past(BAND_EDGES[1]);
            return band(TO_BANDS[2]) * (1.f - past_blue) + band(TO_BANDS[1]) * (past_blue - past_green) +
                   band(TO_BANDS[0]) * past_green;
        } else {
            return rgb;
        }
    }

    const Model &m_model;
    ref<MemoryMappedFile> m_latents;
    const unsigned char *m_texels = nullptr;
    float m_point[MAX_POINT_LENGTH] = {}; // the values that are the same at every hit
    std::vector<Binding> m_bindings;
    float m_pixel_angle = 0.f;
};

template <typename Spectrum> void register_variant(std::string_view name, PluginRegisterFn register_plugin) {
    using Plugin = NeuralBSDF<float, Spectrum>;
    const auto create = [](void *, const Properties &props) -> ref<Object> { return new Plugin(props); };
    register_plugin(name, Plugin::Variant, Plugin::Type, create);
}

} // namespace
} // namespace neural_export

// By this, a later export knows the library, whoever has built it.
extern "C" MI_EXPORT const char neural_export_mark[] = "Written by python -m pipeline.export.";

// Mitsuba's own macro would register every variant.
extern "C" MI_EXPORT void init_plugin(std::string_view name, mitsuba::PluginRegisterFn register_plugin) {
    neural_export::register_variant<mitsuba::Color<float, 3>>(name, register_plugin);
    neural_export::register_variant<mitsuba::Spectrum<float, 4>>(name, register_plugin);
}
