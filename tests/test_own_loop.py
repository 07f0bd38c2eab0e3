import gc
import re

import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
import torch
from helpers import ROOT, preset, random_pairs, values_of, write_keras, write_rgl
from texture_sets import write_set

import pipeline
from pipeline.sampling.stream import Stream
from pipeline.training_engines.base import Engine

SETTINGS = {"steps": 7, "batch_size": 96, "seed": 3, "sampling.steps_per_launch": 3}


def test_batches_are_the_trainers_rows(monkeypatch):
    seen, advance = [], Engine.advance
    monkeypatch.setattr(Engine, "advance", lambda it, rows, *x: (seen.append(rows.clone()), advance(it, rows, *x))[1])
    pipeline.fit("glass", **SETTINGS)
    batches = list(pipeline.batches("glass", **SETTINGS))
    for batch, rows in zip(batches, torch.cat(seen[1:]), strict=True):  # the first call is the warm-up
        mine = torch.cat([batch.features, batch.value, batch.scale[:, None]], dim=1)
        assert torch.equal(mine, rows[:, : mine.shape[1]])
    wi, wo, value = (x.numpy() for x in (batch.wi, batch.wo, batch.value))
    np.testing.assert_allclose(value, values_of(preset("glass").surface.bsdf, wi, wo), rtol=1e-3, atol=1e-6)


def test_batches_lie_in_drjits_buffer_and_stay_valid(monkeypatch):
    addresses, hand_off = [], Stream.hand_off
    monkeypatch.setattr(
        Stream, "hand_off", lambda stream, x: (addresses.append(x.__array__().ctypes.data), hand_off(stream, x))[1]
    )
    stream = pipeline.batches("gold", **SETTINGS | {"steps": 60})
    batch = next(stream)
    first = [batch.wi, batch.wo, batch.value, batch.features, batch.scale]
    del batch
    copies = [x.clone() for x in first]
    assert {x.untyped_storage().data_ptr() for x in first} == set(addresses)
    assert sum(1 for _ in stream) == 59
    gc.collect()
    assert all(map(torch.equal, first, copies))


def test_batches_leave_the_process_as_it_was():
    mi.set_variant("scalar_rgb")
    before = dr.thread_count(), torch.get_num_threads()
    for _ in pipeline.batches("gold", **SETTINGS):
        assert (mi.variant(), dr.thread_count(), torch.get_num_threads()) == ("scalar_rgb", *before)
    with pytest.raises(pipeline.PipelineError, match="batch_size"):
        pipeline.batches("gold", batch_size=0)


def test_score_gives_the_runs_figures(fitted):
    run = fitted("gold")
    of_values = {key: x for key, x in run.summary["quality"].items() if key not in ("render_error", "noise")}
    assert pipeline.score(lambda wi, wo: run.net(wi, wo), "gold") == pytest.approx(of_values, abs=1e-5)
    assert pipeline.score(lambda wi, wo: 2 * run.net(wi, wo).numpy(), "gold")["verdict"] == "poor"
    with pytest.raises(pipeline.PipelineError, match=r"\[N, 3\]"):
        pipeline.score(lambda wi, wo: wi[:, 0], "gold")


@pytest.mark.slow
def test_a_model_that_was_trained_further_saves_and_renders(fitted):
    net = pipeline.load(fitted("gold"))
    with torch.no_grad():
        net.weights[-3:] -= 1
    net.save("further.safetensors")
    pipeline.register()
    bsdf, (wi, wo) = mi.load_dict({"type": "neural", "filename": "further.safetensors"}), random_pairs()
    np.testing.assert_allclose(
        values_of(bsdf, wi, wo), fitted("gold").net(wi, wo).detach() / np.e, rtol=3e-4, atol=1e-7
    )


@pytest.mark.full
def test_the_guides_examples_run(command, tmp_path, monkeypatch, capsys):
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / "docs/extending.md").read_text("utf-8"), re.DOTALL)
    files = [re.fullmatch(r"# (\w+\.py)\n(.*)", text, re.DOTALL) for _, text in blocks]
    for file in filter(None, files):
        (tmp_path / file[1]).write_text(file[2])

    write_set(tmp_path / "MAPS", size=16)
    for folder, write, name in (("MATERIALS", write_rgl, "flat_rgb.bsdf"), ("NETWORKS", write_keras, "flat.h5")):
        (tmp_path / folder).mkdir()
        write(tmp_path / folder / name)

    for line in (line for kind, text in blocks if kind == "sh" for line in text.splitlines()):
        name, *settings = line.removeprefix("python -m pipeline.").split()
        is_trained = name == "train" and "experiment=nbrdf_published" not in settings
        assert "Wrote" in command(name, *settings, *["steps=30"] * is_trained)

    script = "".join(text for (kind, text), file in zip(blocks, files, strict=True) if kind == "python" and not file)
    monkeypatch.syspath_prepend(tmp_path)
    exec(re.sub(r"steps=\d+", "steps=30", script), {"__name__": "__main__"})
    assert capsys.readouterr().out.count("Wrote") >= 3
