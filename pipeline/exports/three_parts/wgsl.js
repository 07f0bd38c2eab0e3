// The printer and the lighting keep to the part of GLSL that differs from WGSL only in its words and its declarations.
// So they use no macros and no `?:`, put braces around every branch, and never assign to a parameter.
const WGSL_WORDS = {
  float: "f32", int: "i32", vec2: "vec2f", vec3: "vec3f", vec4: "vec4f", mat3: "mat3x3f", mat4: "mat4x4f",
  dFdx: "dpdx", dFdy: "dpdy", textureLod: "textureSampleLevel", neuralSelect: "select",
};
const WGSL_TYPE = String.raw`\b(f32|i32|bool|vec\df|mat\dx\df|array<\w+, \d+>)`;

function inWgsl(glsl) {
  const declared = (before, after) => new RegExp(`${before}${WGSL_TYPE} (\\w+)${after}`, "gm");
  return glsl
    .replace(/\/\/.*/g, "")
    .replace(new RegExp(`\\b(${Object.keys(WGSL_WORDS).join("|")})\\b`, "g"), (word) => WGSL_WORDS[word])
    .replace(/\b(vec\df)\[(\d+)\]/g, "array<$1, $2>")
    .replace(/(sampler2D )?\b(neuralLatents\d+)/g, (_, isDeclared, name) => (
      isDeclared ? `${name}: texture_2d<f32>, ${name}Sampler: sampler` : `${name}, ${name}Sampler`))
    .replace(/^void (.*) \{$/gm, "fn $1 {")
    .replace(declared("^", String.raw`(\(.*\)) \{$`), "fn $2$3 -> $1 {") // a function's head
    .replace(declared("^", ";"), "var<private> $2: $1;") // a global variable
    .replace(declared("", " ="), "var $2: $1 =") // a local one
    .replace(declared("", "(?=[,)])"), "$2: $1"); // a parameter
}
