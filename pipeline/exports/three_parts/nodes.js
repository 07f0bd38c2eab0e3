// Putting the lighting into the nodes from which WebGPURenderer builds a shader: in WGSL, or in GLSL for its fallback.
let nodeLighting = null; // until `allowNodes` has found three/webgpu

/** A page for WebGLRenderer alone need not offer that module. */
async function allowNodes() {
  const webgpu = await import("three/webgpu").catch(() => null);
  nodeLighting ??= webgpu && lightingOfNodes(webgpu);
}

function lightingOfNodes({ TSL, LightingModel, LightingNode, NodeUpdateType }) {
  const { diffuseColor, int, vec2, vec3, vec4 } = TSL;
  const sum = (terms) => terms.reduce((total, term) => total.add(term), vec3(0));

  /** Light bounces in bright crevices (Jimenez et al. 2016). WebGLRenderer has the same curve. */
  function unoccluded(visibility, albedo) {
    const [a, b, c] = [[2.0404, -0.3324], [-4.7951, 0.6417], [2.7552, 0.6903]].map(([slope, start]) => albedo.mul(slope).add(start));
    return a.mul(visibility).add(b).mul(visibility).add(c).mul(visibility).max(visibility);
  }

  /** Looks each lobe up in a prefiltered environment. */
  class LobesEnvironment extends LightingNode {
    constructor(map, lighting, texture) {
      super();
      this.lighting = lighting;
      this.map = texture ? TSL.pmremTexture(texture) : map;
      this.updateBeforeType = texture ? NodeUpdateType.OBJECT : NodeUpdateType.NONE;
    }

    setup({ context }) {
      for (const { axis, weight, roughness } of this.lighting.lobes()) {
        const where = { getUV: () => axis.transformDirection(TSL.cameraWorldMatrix), getTextureLevel: () => roughness };
        const radiance = TSL.isolate(this.map.context(where).mul(TSL.materialEnvIntensity));
        context.reflectedLight.indirectDiffuse.addAssign(weight.mul(radiance));
      }
    }

    // three.js keeps the shader when one map replaces another.
    updateBefore(frame) {
      const texture = frame.material.envMap ?? frame.scene.environment;
      if (!texture || texture === this.map.value) return;
      this.map.value = texture;
      this.map.updateBefore(frame);
    }
  }

  return class NeuralLighting extends LightingModel {
    /** Adds the work of a pixel that all lights share. */
    constructor(builder) {
      super();
      const { material, geometry } = builder;
      const { helpers, entries, settings, litLobes } = material.network.shader;
      const isWgsl = Boolean(builder.renderer.backend.isWebGPUBackend);
      const includes = [TSL.code(isWgsl ? inWgsl(helpers) : `${SELECT}\n${helpers}`)];
      const callable = (source) => (isWgsl ? TSL.wgslFn(inWgsl(source), includes) : TSL.glslFn(source, includes));
      this.shader = Object.fromEntries(Object.entries(entries).map(([name, source]) => [name, callable(source)]));
      this.litLobes = litLobes;
      this.textures = material.latents.map((x) => TSL.texture(x)).flatMap((x) => (isWgsl ? [x, TSL.sampler(x)] : [x]));

      // Clones of a material share this shader, so each value is read from the one that is being drawn.
      const repeat = TSL.materialReference("repeat", "vec2");
      const flip = TSL.uniform(0).onObjectUpdate((frame) => Number(isFlipped(frame.material, frame.object.geometry)));
      const values = settings.map(({ length }, index) => TSL.materialReference(`settings.${index}.value`, length === 3 ? "color" : "float"));

      const tiled = repeat.mul(geometry.hasAttribute(uvNameOf(material)) ? TSL.uv(material.texCoord) : vec2(0));
      const uv = vec2(tiled.x, TSL.mix(tiled.y, tiled.y.oneMinus(), flip));
      const tangent = hasTangents(material, geometry)
        ? TSL.modelViewMatrix.mul(vec4(TSL.tangentLocal, 0)).xyz.toVarying().mul(repeat.x.sign())
        : vec3(0);
      const turn = TSL.normalViewGeometry.dFdx().abs().max(TSL.normalViewGeometry.dFdy().abs());
      const opacity = this.shader.prepare(
        TSL.positionView, TSL.positionViewDirection, TSL.normalView, TSL.faceDirection, tangent, uv, turn.x.max(turn.y).max(turn.z),
        TSL.cameraViewMatrix, ...values, ...this.textures,
      ).toVar();

      // The network's value is already multiplied by the opacity, and blending does that again.
      opacity.lessThan(MIN_OPACITY).discard();
      if (!builder.isOpaque()) diffuseColor.a.mulAssign(opacity);
      this.tint = diffuseColor.rgb.div(opacity).toVar();
    }

    /** The colour of a material whose map gives only its alpha. */
    static get untinted() {
      return vec4(TSL.materialReference("color", "color"), TSL.materialColor.a);
    }

    /** `map` is the node that three.js would light by. A texture must still be prefiltered. */
    environment(map, { material }) {
      const texture = map.isMaterialReferenceNode ? material.envMap : map.isTextureNode && map.value;
      return new LobesEnvironment(map, this, texture);
    }

    lobes() {
      const { axis, weight, roughness } = this.shader;
      return listOf(this.litLobes, (k) => ({ axis: axis(int(k)).toVar(), weight: weight(int(k)).toVar(), roughness: roughness(int(k)).toVar() }));
    }

    direct({ lightDirection, lightColor, reflectedLight }) {
      reflectedLight.directDiffuse.addAssign(this.shader.fromLamp(lightDirection, ...this.textures).mul(lightColor));
    }

    directRectArea({ lightColor, lightPosition, halfWidth, halfHeight, reflectedLight }) {
      const [p0, p1, p2, p3] = [[1, -1], [-1, -1], [-1, 1], [1, 1]].map(([x, y]) => lightPosition.add(halfWidth.mul(x), halfHeight.mul(y)));
      const seen = { V: this.shader.across().toVar(), P: TSL.positionView, p0, p1, p2, p3 };
      const parts = this.lobes().map(({ axis, weight, roughness }) => (
        weight.mul(TSL.LTC_Evaluate({ ...seen, N: axis, mInv: this.shader.unstretch(roughness) }))));
      reflectedLight.directDiffuse.addAssign(sum(parts).mul(lightColor));
    }

    /** three.js calls this last. `irradiance` has the ambient light, the probes and the light map. */
    indirect({ context: { reflectedLight, irradiance, ambientOcclusion } }) {
      const albedo = this.shader.albedo().toVar();
      const occlusion = unoccluded(ambientOcclusion, this.tint.mul(albedo).saturate());
      reflectedLight.directDiffuse.mulAssign(this.tint);
      reflectedLight.indirectDiffuse.addAssign(irradiance.mul(albedo, 1 / Math.PI));
      reflectedLight.indirectDiffuse.mulAssign(this.tint.mul(occlusion));
    }
  };
}

// WebGPURenderer copies a material's enumerable properties to a MeshStandardNodeMaterial, so these replace its methods.
// In them, `this` is that copy.
const NODE_METHODS = {
  setupDiffuseColor(builder) {
    if (!nodeLighting) throw new Error('For WebGPURenderer, a neural material imports "three/webgpu". Add that to the import map.');
    if (this.map && !this.mapTints) this.colorNode ??= nodeLighting.untinted;
    Object.getPrototypeOf(this).setupDiffuseColor.call(this, builder);
  },

  setupVariants(builder) { this.lighting = new nodeLighting(builder); },

  setupLightingModel() { return this.lighting; },

  setupEnvironment(builder) {
    const standard = Object.getPrototypeOf(this).setupEnvironment.call(this, builder);
    return standard && this.lighting.environment(standard.envNode, builder);
  },

  // Without this, three.js would update the uniforms only when a property that it knows has changed.
  setupObserver(builder) {
    return Object.assign(Object.getPrototypeOf(this).setupObserver.call(this, builder), { hasNode: true });
  },
};
