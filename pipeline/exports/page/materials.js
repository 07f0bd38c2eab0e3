// The functions that path.glsl calls, for an asset: each hands over to the hit's network, or to standard.glsl.
const SAMPLE_LENGTH = 9; // wo, weight, pdf, eta and is_delta

/** Returns a network's functions, whose names start with `prefix`, and how many vectors its `prepare` keeps. */
function networkShader(network, prefix) {
  const { ranges, levels, rows, latents } = network;
  const printer = new ProgramPrinter(network, "path", {
    prefix,
    settings: [...ranges, { uniform: "member", low: [0] }]
      .map(({ uniform, low }, index) => [uniform, componentsOf(`setting(${index})`, 4).slice(0, low.length)]),
    lookUp(index, st, level) {
      const { width, height } = levels[index][0];
      const wrap = literal(["repeat", "mirror", "clamp"].indexOf(latents.wrap));
      return `trilinear(${rows[index]}, ivec2(${width}, ${height}), ${levels[index].length}, ${wrap}, ${st}, ${level})`;
    },
  });
  const sampleOf = (x) => [`return neural_Sample(vec3(${x.slice(0, 3)}), vec3(${x.slice(3, 6)}), ${x.slice(6)});`];
  const functions = `
void ${prefix}_prepare(vec3 wi, vec2 uv, float level) {\n    ${printer.prepare()}\n}
vec3 ${prefix}_eval(vec3 wo) {\n    ${printer.body("eval_prepared", 3, (rgb) => [`return vec3(${rgb});`])}\n}
float ${prefix}_pdf(vec3 wo) {\n    ${printer.body("pdf_prepared", 1, ([pdf]) => [`return ${pdf};`])}\n}
neural_Sample ${prefix}_draw(float choice, vec2 square) {\n    ${printer.body("draw_prepared", SAMPLE_LENGTH, sampleOf)}\n}`;
  return { source: printer.activations + functions, hitLength: printer.hitLength };
}

function materialsShader(networks) {
  const shaders = networks.map((network, index) => networkShader(network, `network${index}`));
  const ifNetwork = (code) => networks.map((network, index) => `if (numbers.x == ${index}.0) { ${code(`network${index}`, network)} }`).join("\n    ");
  const conventionsOf = (_, { texelsPerArea, yFollowsV, isTile, hasBack }) => `NEURAL_TEXELS = ${literal(texelsPerArea)};
        NEURAL_Y_ALONG_V = ${literal(yFollowsV ? 1 : -1)}; NEURAL_BACK_TURN = ${literal(isTile ? 1 : -1)}; NEURAL_HAS_BACK = ${Boolean(hasBack)};`;
  return `
${SELECT}
#define NEURAL_POINT , uv, level
#define NEURAL_TEXTURES
struct neural_Sample { vec3 wo; vec3 weight; float pdf; float eta; float is_delta; };
struct neural_Prepared { vec3 wi; };
vec4 neuralHit[${Math.max(1, ...shaders.map(({ hitLength }) => hitLength))}];
const float least_level = 0.0;
float NEURAL_TEXELS, NEURAL_Y_ALONG_V, NEURAL_BACK_TURN;
bool NEURAL_HAS_BACK;
${shaders.map(({ source }) => source).join("\n")}

vec3 meet_material(inout Hit hit, vec3 direction) {
    read_material(hit, direction);
    ${conventionsOf("", { texelsPerArea: 1 })}
    ${ifNetwork(conventionsOf)}
    return coverage * given[EMISSION].rgb;
}

neural_Prepared neural_prepare(vec3 wi, vec2 uv, float level) {
    ${ifNetwork((name) => `${name}_prepare(wi, uv, level);`)}
    return neural_Prepared(wi);
}

vec3 neural_eval_prepared(neural_Prepared hit, vec3 wo) {
    ${ifNetwork((name) => `return coverage * ${name}_eval(wo);`)}
    return coverage * standard_eval(hit.wi, wo);
}

float neural_pdf_prepared(neural_Prepared hit, vec3 wo) {
    ${ifNetwork((name) => `return coverage * ${name}_pdf(wo);`)}
    return coverage * standard_pdf(hit.wi, wo);
}

neural_Sample draw_on_surface(vec3 wi, float choice, vec2 square) {
    ${ifNetwork((name) => `return ${name}_draw(choice, square);`)}
    vec3 wo = standard_draw(wi, choice, square);
    if (wo.z == 0.0) return neural_Sample(wi, vec3(0.0), 0.0, 1.0, 0.0);
    float pdf = standard_pdf(wi, wo);
    return neural_Sample(wo, vec3(1.0 / pdf), pdf, 1.0, 0.0);
}

// Where the surface is not there, the path passes straight through.
neural_Sample neural_draw_prepared(neural_Prepared hit, float choice, vec2 square) {
    if (choice >= coverage) return neural_Sample(-hit.wi, vec3(1.0), 1.0 - coverage, 1.0, 1.0);
    neural_Sample drawn = draw_on_surface(hit.wi, choice / coverage, square);
    drawn.pdf *= coverage;
    if (drawn.is_delta == 0.0) drawn.weight /= coverage;
    return drawn;
}`;
}
