"""`to=mitsuba`, against the Python plugin in the same scalar variant."""

import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from helpers import in_full, interaction, random_pairs
from stored_models import COLOUR, stored

import pipeline
from pipeline.errors import PipelineError
from pipeline.exporting import export_scene
from pipeline.model.model_file import read_model
from pipeline.native import toolchain
from pipeline.readers.descriptions.scene_file import searching

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it has run only on Linux")]

ODD_NAME = 'é "*/ ??/\n#error %s \\'
CHECKS = {"type": "checkerboard", "color0": 0.25, "color1": 0.4}
CASES = {
    "delta": ("2-delta", {"shared": True}),
    "cut-out": ("2-cut-out", {"level": 0.6}),
    "learned lobes": ("3-hair", {}),
    "gamut": ("4-calibration", {}),  # It has a wide gamut too.
    "bump": ("3-bump", {"pixel_angle": 0.1}),
    "relief": ("3-relief", {"level": 0.6}),
    "image frame": ("4-axes", {"level": 0}),
    "tables": ("4-tables", {"pixel_angle": 0.1}),
    "family": ("2-family", {"roughness": CHECKS, "base_color": {"type": "rgb", "value": COLOUR}}),
    "family's defaults": ("2-family", {}),
    "member": ("odd", {"member": ODD_NAME}),
    "blend": ("odd", {"member": "gold: 3, diffuse: 1"}),
}
FULL_CASES = {kind: (kind, {}) for kind in ("1-every-feature", "2-captured", "2-horizon", "2-textured")}


def scene_text(bsdfs):
    """A row of spheres under a sky, one for each BSDF."""
    spheres = "".join(
        f'<shape type="sphere"><point name="center" x="{2 * index + 1 - len(bsdfs)}" y="0" z="0"/>{bsdf}</shape>'
        for index, bsdf in enumerate(bsdfs)
    )
    # The random numbers depend on the size of a block, which by default depends on the number of threads.
    return f"""<scene version="3.0.0"><emitter type="constant"/>{spheres}
        <integrator type="path"><integer name="block_size" value="16"/></integrator>
        <sensor type="orthographic">
            <transform name="to_world"><scale value="{len(bsdfs)}"/><translate z="-30"/></transform>
            <sampler type="independent"><integer name="sample_count" value="2"/></sampler>
            <film type="hdrfilm"><string name="file_format" value="pfm"/>
                <string name="component_format" value="float32"/>
                <integer name="width" value="16"/><integer name="height" value="4"/></film>
        </sensor></scene>"""


class Built:
    """One plugin for the models of several cases, exported from a scene. A process loads each name only once."""

    def __init__(self, folder, name, cases):
        collection = read_model(stored("2-collection"))
        codes = collection.encoding.latents
        codes = codes.with_member(ODD_NAME, codes.codes.mean(axis=0)).with_member("diffuse", codes.codes[0])
        encoding = type(collection.encoding)(**vars(collection.encoding) | {"latents": codes})
        collection.replace(encoding=encoding, material=collection.material | {"name": ODD_NAME}).save(folder / "odd")

        self.name = name
        self.out = folder / "out $(x) 'y'"
        self.files = {kind: folder / "odd" if kind == "odd" else stored(kind) for kind, _ in cases.values()}
        member = '<string name="member" value="gold"/>'
        bsdfs = [
            f'<bsdf type="neural"><string name="filename" value="{file}"/>{member * (kind == "odd")}</bsdf>'
            for kind, file in self.files.items()
        ]
        self.source = folder / "scene.xml"
        self.source.write_text(scene_text(bsdfs))
        self.scene = export_scene(self.source, "mitsuba", self.out, name)

    def load(self, kind, properties, plugin=None):
        with searching([self.out]):
            return mi.load_dict({"type": plugin or self.name, "filename": str(self.files[kind]), **properties})


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXXFLAGS", "-O0")  # which compiles in half the time
        return Built(tmp_path_factory.mktemp("native"), "unoptimised", CASES)


@pytest.fixture(scope="module")
def built_in_full(tmp_path_factory):
    return Built(tmp_path_factory.mktemp("native"), "optimised", CASES | FULL_CASES)


def hits(count):
    """Yield an interaction on a stretched, sheared and maybe mirrored surface, a wo and three random numbers."""
    rng = np.random.default_rng(0)
    for wi, wo in zip(*random_pairs(count), strict=True):
        if rng.random() < 0.7:  # most materials are black from behind
            wi[2] = abs(wi[2])
            wo[2] = abs(wo[2])
        si = interaction(mi.Vector3f(wi))
        si.uv = rng.uniform(-1, 2, 2)
        si.t = rng.uniform(1, 5)
        si.dp_du = [rng.uniform(1, 3), 0.2, 0]
        si.dp_dv = [0.3, np.copysign(rng.uniform(1, 3), wi[0]), 0]
        si.duv_dx = [rng.choice([0, 0.3]), 0]
        si.duv_dy = [0, 0.2]
        if mi.is_spectral:
            si.wavelengths = [450, 488, 550, 595]
        yield si, mi.Vector3f(wo), rng.random(3)


def answers(bsdf, context, si, wo, numbers):
    bs, weight = bsdf.sample(context, si, numbers[0], numbers[1:])
    drawn = [*bs.wo, bs.eta, bs.sampled_type, bs.sampled_component]
    value, pdf = bsdf.eval_pdf(context, si, wo)
    return [
        *(*value, pdf, *bsdf.eval(context, si, wo), bsdf.pdf(context, si, wo)),
        *(bs.pdf, *weight, *(x * (bs.pdf > 0) for x in drawn)),
        *(*bsdf.eval_null_transmission(si), *bsdf.eval_diffuse_reflectance(si)),
    ]


def assert_agrees(built, kind, properties, variant, count):
    mi.set_variant(variant)
    pipeline.register()
    native = built.load(kind, properties)
    python = built.load(kind, properties, "neural")
    assert "native" in str(native)
    components = range(python.component_count())
    assert [native.flags(index) for index in components] == [python.flags(index) for index in components]
    assert native.flags() == python.flags()

    contexts = [mi.BSDFContext(mode) for mode in (mi.TransportMode.Radiance, mi.TransportMode.Importance)] * 2
    contexts += [mi.BSDFContext(mi.TransportMode.Radiance, 0x1FF, index) for index in components]
    for lobes in (mi.BSDFFlags.Reflection, mi.BSDFFlags.Delta):
        contexts.append(mi.BSDFContext(mi.TransportMode.Radiance, +lobes, 2**32 - 1))
    queries = [(context, *hit) for context, hit in zip(itertools.cycle(contexts), hits(count))]
    expected = np.array([answers(python, *query) for query in queries])
    assert expected[:, :3].any()
    np.testing.assert_allclose([answers(native, *query) for query in queries], expected, rtol=2e-3, atol=2e-5)


@pytest.mark.parametrize(("case", "variant"), [*((x, "scalar_rgb") for x in CASES), ("cut-out", "scalar_spectral")])
def test_it_answers_as_the_python_plugin_does(built, case, variant):
    assert_agrees(built, *CASES[case], variant, count=32)


@pytest.mark.full
@pytest.mark.parametrize("variant", ["scalar_rgb", "scalar_spectral"])
@pytest.mark.parametrize("case", CASES | FULL_CASES)
def test_with_its_default_flags_it_does_so_for_every_kind_of_model(built_in_full, case, variant):
    assert_agrees(built_in_full, *(CASES | FULL_CASES)[case], variant, count=200)


@pytest.mark.parametrize(
    ("kind", "properties", "words"),
    [
        ("odd", {}, "Name a member: "),
        ("odd", {"member": "%s%n"}, "has no member '%s%n'"),
        ("odd", {"member": "gold: -1, diffuse: 2"}, "weights of 0 or more"),
        ("2-family", {"roughness": 7.0}, "outside the trained range"),
        ("2-family", {"roughness": "rough"}, "must be a number or a texture"),
        ("2-cut-out", {"level": "fine"}, "is not known. Use auto"),
        ("2-delta", {"trainable": True}, "needs the Python plugin"),
        ("2-delta", {"filename": str(stored("2-horizon"))}, "not a model that this plugin was built from"),
    ],
)
def test_a_wrong_property_is_named(built, kind, properties, words):
    mi.set_variant("scalar_rgb")
    with pytest.raises(RuntimeError, match=words):
        built.load(kind, properties)


def rendered_by_the_command(scene, *options):
    """The film writes a PFM file, since Mitsuba hangs on an EXR when it has few threads."""
    command = [toolchain.package_folder("mitsuba") / "mitsuba", "-m", "scalar_rgb", *options, "-o", "image.pfm", scene]
    subprocess.run(command, check=True, timeout=20)
    return np.array(mi.Bitmap("image.pfm"))


def assert_python_renders_the_same(source, found):
    """The same random numbers take the same paths, so the two pictures have the same noise."""
    mi.set_variant("scalar_rgb")
    pipeline.register()
    scene = mi.load_file(str(source))
    expected = np.array(scene.integrator().render(scene, scene.sensors()[0]))
    assert expected.min() < 0.9
    np.testing.assert_allclose(found.mean(axis=(0, 1)), expected.mean(axis=(0, 1)), rtol=0.01)


def test_the_mitsuba_command_renders_a_scene_that_has_moved(built):
    moved = shutil.copytree(built.out, "moved")
    assert_python_renders_the_same(built.source, rendered_by_the_command(Path(moved) / "scene.xml"))


@pytest.mark.parametrize("builder", [in_full("export"), in_full("cmake")])
def test_one_run_needs_no_filename(command, builder):
    arguments = ("export", f"run={stored('2-textured')}", "to=mitsuba", "out=out")
    command(*arguments)
    if builder == "cmake":
        if not shutil.which("cmake"):
            pytest.skip("CMake is not installed")
        Path("out/plugins/neural.so").unlink()
        subprocess.run(["cmake", "-S", "out", "-B", "build", f"-DPython_EXECUTABLE={sys.executable}"], check=True)
        subprocess.run(["cmake", "--build", "build"], check=True)
    Path("scene.xml").write_text(scene_text(['<bsdf type="neural"/>']))
    found = rendered_by_the_command("scene.xml", "-a", "out")

    named = f'<bsdf type="neural"><string name="filename" value="{stored("2-textured")}"/></bsdf>'
    Path("named.xml").write_text(scene_text([named]))
    assert_python_renders_the_same("named.xml", found)


@pytest.fixture
def export_without_a_compiler(command, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    return lambda *more: command("export", f"run={stored('2-horizon')}", "to=mitsuba", "out=out", *more, status=1)


def test_what_is_missing_is_named_and_the_source_is_still_written(export_without_a_compiler, monkeypatch):
    assert "apt install g++" in export_without_a_compiler()
    assert Path("out/CMakeLists.txt").exists()
    assert Path("out/source/neural/plugin.cpp").exists()
    monkeypatch.delenv("CXX")
    monkeypatch.setattr(toolchain, "NANOBIND_VERSION", "0.0.1")
    assert "pip install nanobind==0.0.1" in export_without_a_compiler()


@pytest.mark.parametrize("place", ["CMakeLists.txt", "plugins/neural.so", "export.json"])
def test_a_users_file_is_never_overwritten(export_without_a_compiler, place):
    path = Path("out", place)
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    assert "is not part of an earlier export" in export_without_a_compiler()
    assert [file for file in Path("out").rglob("*") if file.is_file()] == [path]
    assert path.read_text() == "mine"


def test_an_earlier_export_is_replaced_unless_it_was_edited(export_without_a_compiler, built):
    source = Path("out/source/neural/model_0.cpp")
    export_without_a_compiler()
    before = source.read_text()
    Path("out/plugins").mkdir()
    shutil.copy(built.out / f"plugins/{built.name}.so", "out/plugins/neural.so")
    assert "needs a C++ compiler" in export_without_a_compiler(f"run={stored('2-captured')}")
    assert source.read_text() != before
    source.write_text(source.read_text() + "// mine")
    assert "is not part of an earlier export" in export_without_a_compiler()


def test_a_wrong_setting_is_named(export_without_a_compiler):
    assert "one of Mitsuba's own plugins" in export_without_a_compiler("name=diffuse")
    assert "both set" in export_without_a_compiler("scene=scene.xml")
    Path("scene.xml").write_text(scene_text(['<bsdf type="diffuse"/>']))
    for target, words in (("mitsuba", "has no neural BSDF"), ("glsl", "only with to=mitsuba")):
        with pytest.raises(PipelineError, match=words):
            export_scene(Path().absolute(), target, None, "neural")
