import shutil
from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
import torch
import yaml
from bsdf_checks import at_uv, load_neural, passes_chi2, queries, samples_of
from helpers import events, interaction, interrupted, random_pairs, same_weights, values_of
from texture_sets import bitmap

import pipeline
from pipeline.finished_runs.evaluation import evaluate_run
from pipeline.materials.single import load_material
from pipeline.rendering.preview import preview_scene
from pipeline.run_folder import RunFolder

pytestmark = pytest.mark.slow

MEMBERS = {
    "red paint": {"type": "roughplastic", "diffuse_reflectance": [0.6, 0.1, 0.1]},
    "gold": {"type": "roughconductor", "material": "Au", "alpha": 0.2},
    "chalk": {"type": "diffuse", "reflectance": 0.8},
}


@pytest.fixture
def family(fitted):
    return fitted("gold", vary={"alpha": [0.05, 0.6]}, steps=3000)


def write_library(folder):
    folder.mkdir(exist_ok=True)
    for name, entries in MEMBERS.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(entries))
    return folder


@pytest.fixture
def collection(fitted):
    return fitted(write_library, steps=3000)


def error(fit, entries, wi, wo):
    expected = values_of(load_material(entries).surface.bsdf, wi, wo)
    return np.abs(fit.detach().numpy() - expected).mean() / expected.mean()


def test_a_family_fits_its_range_in_one_stable_kernel(family):
    assert (family.summary["engine"], family.summary["recompiles"]) == ("fused", 0)
    wi, wo = random_pairs(4096)
    for alpha in (0.05, 0.123, 0.6):
        assert error(family.net(wi, wo, parameters={"alpha": alpha}), family.material | {"alpha": alpha}, wi, wo) < 0.02
    assert max(family.evaluate()["ranges"]["alpha"]["smape_own"]) < 0.02
    assert family.render(16, 8)["psnr"] > 20
    assert "ranges" in events(family.directory).Tags()["images"]


@pytest.mark.full
def test_a_familys_model_file_evaluates_away_from_its_run(family):
    shutil.copy(family.model_path, "alone.safetensors")
    assert evaluate_run(RunFolder.finished("alone.safetensors"))["smape"] == pytest.approx(
        family.summary["quality"]["smape"]
    )


@pytest.mark.full
def test_a_bank_is_right_between_its_instances_and_beside_a_colour(neural):
    material = {"type": "twosided", "inner": {"type": "roughplastic"}}
    run = pipeline.fit(material, vary={"alpha": [0.1, 0.5], "inner": {"diffuse_reflectance": [0.1, 0.9]}}, steps=2000)
    assert "bank of 24" in (run.directory / "train.log").read_text("utf-8")
    (wi, wo), colour = random_pairs(4096), [0.8, 0.2, 0.4]
    fit = run.net(wi, wo, parameters={"alpha": torch.tensor(0.1036), "inner.diffuse_reflectance": torch.tensor(colour)})
    assert (
        error(
            fit, material | {"inner": {"type": "roughplastic", "alpha": 0.1036, "diffuse_reflectance": colour}}, wi, wo
        )
        < 0.02
    )
    bsdf = neural(run, alpha=0.1036, inner_diffuse_reflectance={"type": "rgb", "value": colour})
    np.testing.assert_allclose(values_of(bsdf, wi, wo), fit.detach(), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("vary", "words"),
    [
        ({"alpah": [0.1, 0.2]}, "no parameter alpah. Did you mean 'alpha'"),
        ({"alpha": [-1, 0.2]}, "vary.alpha: the material does not allow"),
        ({"alpha": [0.3, 0.2]}, "not a range"),
        ({"alpha": 0.3}, "not a range"),
        ({"base": {"alpha": [0.1, 0.2]}}, "no part base"),
    ],
)
def test_a_wrong_key_or_range_is_named(vary, words):
    with pytest.raises(pipeline.PipelineError, match=words):
        pipeline.fit("gold", vary=vary)


@pytest.mark.parametrize("alpha", [0.05, 0.17, 0.6])
def test_sampling_passes_chi2_and_follows_the_parameter(alpha, family, neural):
    bsdf = neural(family, alpha=alpha)
    assert passes_chi2(bsdf, 50, cell_samples=48)
    assert samples_of(bsdf, np.tile(np.float32([0.6, 0, 0.8]), (4096, 1)))[1][:, 0].std() < 0.45


def test_a_parameter_changes_without_a_recompile_and_keeps_to_its_range(family, neural):
    bsdf, (wi, wo, uv) = neural(family, alpha=0.2), queries()
    parameters, hashes = mi.traverse(bsdf), set()
    for alpha in (0.1, 0.3):
        parameters.update({"alpha": alpha})
        with dr.scoped_set_flag(dr.JitFlag.KernelHistory, True):
            found = values_of(bsdf, wi, wo)
        hashes.add(max(dr.kernel_history([dr.KernelType.JIT]), key=lambda x: x["operation_count"])["hash"])
        np.testing.assert_allclose(
            found, family.net(wi, wo, parameters={"alpha": alpha}).detach(), rtol=1e-3, atol=1e-6
        )
    assert len(hashes) == 1
    for refused in (lambda: parameters.update({"alpha": 0.7}), lambda: neural(family, alpha=0.01)):
        with pytest.raises((pipeline.PipelineError, RuntimeError), match="outside the trained range"):
            refused()
    textured = neural(family, alpha=bitmap([[0.2, 0.9], [0.2, 0.9]], filter_type="nearest"))
    expected = family.net(wi, wo, parameters={"alpha": torch.where(torch.tensor(uv[:, 0]) % 1 < 0.5, 0.2, 0.6)})
    np.testing.assert_allclose(at_uv(textured, wi, wo, uv), expected.detach(), rtol=1e-3, atol=1e-6)


@pytest.mark.full
def test_prb_gives_a_parameters_gradient(family):
    def scene_with(alpha):
        return mi.load_dict(
            preview_scene([load_neural(family, alpha=alpha)], 8) | {"integrator": {"type": "prb", "max_depth": 2}}
        )

    parameters = mi.traverse(scene := scene_with(0.4))
    key = next(key for key in parameters.keys() if key.endswith(".alpha"))  # noqa: SIM118
    dr.enable_grad(parameters[key])
    parameters.update()
    dr.backward(dr.mean(mi.render(scene, parameters, spp=4096), axis=None))
    low, high = (np.mean(mi.render(scene_with(alpha), spp=16384)) for alpha in (0.35, 0.45))
    assert dr.grad(parameters[key])[0] == pytest.approx((high - low) / 0.1, rel=0.1)


@pytest.mark.full
def test_a_family_resumes_and_sweeps(monkeypatch, command):
    settings = {"vary": {"alpha": [0.1, 0.3]}, "steps": 60, "log_interval": 20}
    interrupted(monkeypatch, "gold", out="cut", **settings)
    command("train", "-m", "bsdf=gold", "+vary.alpha=[0.1,0.3],[0.2,0.4]", "steps=60", "hydra.sweep.dir=s")
    assert same_weights(next(Path("s").glob("0_*")), pipeline.fit(resume="cut").directory)


def test_a_collection_holds_each_member(collection, neural):
    wi, wo = random_pairs(4096)
    for name, entries in MEMBERS.items():
        fit = collection.net(wi, wo, member=name)
        assert error(fit, entries, wi, wo) < 0.02
        np.testing.assert_allclose(
            values_of(neural(collection, member=name), wi, wo), fit.detach(), rtol=1e-3, atol=1e-6
        )
    assert collection.evaluate()["each"].keys() == MEMBERS.keys()
    assert collection.render(16, 8)["psnr"] > 20
    with pytest.raises(pipeline.PipelineError, match="Did you mean 'gold'"):
        collection.net(wi, wo, member="gould")


def test_a_blend_of_codes_is_the_blend_of_their_members(collection, neural):
    wi, wo = random_pairs(4096)
    blend = collection.net(wi, wo, member={"gold": 1, "chalk": 3})
    assert (
        error(blend, {"type": "blendbsdf", "weight": 0.75, "a": MEMBERS["gold"], "b": MEMBERS["chalk"]}, wi, wo) < 0.1
    )
    plugin = neural(collection, member="gold: 0.25, chalk: 0.75")
    np.testing.assert_allclose(values_of(plugin, wi, wo), blend.detach(), rtol=1e-3, atol=1e-6)


@pytest.mark.full
def test_init_keeps_the_function_over_other_ranges_and_members(family, collection):
    still, (wi, wo) = {"steps": 1, "optimizer": {"lr": 1e-9}}, random_pairs()
    narrow = pipeline.fit("gold", vary={"alpha": [0.1, 0.2]}, init=family.directory, **still)
    for at in ({"alpha": 0.1}, {"alpha": 0.17}):
        torch.testing.assert_close(*(x.net(wi, wo, parameters=at) for x in (narrow, family)), rtol=1e-3, atol=1e-5)

    Path("other").mkdir()
    for name, entries in (MEMBERS | {"chalk": {"type": "diffuse", "reflectance": 0.05}}).items():
        Path(f"other/{name.replace('chalk', 'soot')}.yaml").write_text(yaml.safe_dump(entries))
    other = pipeline.fit("other", init=collection.directory, **still)
    torch.testing.assert_close(*(x.net(wi, wo, member="gold") for x in (other, collection)), rtol=1e-3, atol=1e-5)


@pytest.mark.full
def test_smooth_glass_of_several_indices_is_refused():
    with pytest.raises(pipeline.PipelineError, match=r"one index .* 1\.2 for int_ior=1\.2 and 1\.999 for int_ior=2"):
        pipeline.fit({"type": "dielectric"}, vary={"int_ior": [1.2, 2]})
    Path("gems").mkdir()
    for name in ("water", "diamond"):
        Path(f"gems/{name}.yaml").write_text(yaml.safe_dump({"type": "dielectric", "int_ior": name}))
    with pytest.raises(pipeline.PipelineError, match=r"for water and 2\.4\d* for diamond"):
        pipeline.fit("gems")
    assert pipeline.fit({"type": "plastic"}, vary={"int_ior": [1.2, 2]}, steps=10).model_path.exists()


def test_mirrors_in_a_collection_keep_their_own_colours(neural):
    metals = {name: {"type": "conductor", "material": name} for name in ("Au", "Ag")}
    Path("metals").mkdir()
    for name, entries in metals.items():
        Path(f"metals/{name}.yaml").write_text(yaml.safe_dump(entries))
    run, si = pipeline.fit("metals"), interaction(mi.Vector3f(0.6, 0, 0.8))
    for name, entries in metals.items():
        both = (neural(run, member=name), mi.load_dict(entries))
        weights = (np.ravel(bsdf.sample(mi.BSDFContext(), si, 0.5, [0.5, 0.5])[1]) for bsdf in both)
        np.testing.assert_allclose(*weights, atol=0.01)


@pytest.mark.full
def test_a_stranger_joins_with_a_warning(collection, capsys):
    with pytest.raises(pipeline.PipelineError, match="cannot fit delta lobes"):
        pipeline.load(collection).join({"type": "dielectric"})
    assert pipeline.load(collection).join({"type": "roughdielectric"}) > 0.2
    assert "unlike this collection's members" in capsys.readouterr().err


def test_a_material_joins_from_a_sparse_table(collection):
    newcomer = {"type": "blendbsdf", "weight": 0.5, "a": MEMBERS["red paint"], "b": MEMBERS["chalk"]}
    net, (wi, wo) = pipeline.load(collection), (np.abs(w) * [1, -1, 1] for w in random_pairs(40, seed=3))
    np.savez("pink.npz", wi=wi, wo=wo, value=values_of(load_material(newcomer).surface.bsdf, wi, wo))
    assert net.join("pink.npz") < 0.1
    net.save("more.safetensors")
    more, (wi, wo) = pipeline.load("more.safetensors"), random_pairs(4096)
    assert error(more(wi, wo, member="pink"), newcomer, wi, wo) < 0.1
    assert torch.equal(more(wi, wo, member="gold"), collection.net(wi, wo, member="gold"))
