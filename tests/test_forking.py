import os
from pathlib import Path

import pytest

SCRIPT = """
import multiprocessing
import mitsuba as mi
import numpy as np
import pipeline
from pipeline.runtime import exr_threads
from helpers import read_bitmap, write_bitmap

def work(out):
    pipeline.fit("diffuse", steps=20, threads=2, out=out, quiet=True).render(height=8, spp=2)
    write_bitmap(f"{out}.exr", np.ones((64, 64, 3), np.float32))

work("parent")
child = multiprocessing.get_context("fork").Process(target=work, args=["child"], daemon=True)
child.start()
child.join(60)
child.kill()
raise SystemExit(child.exitcode != 0)
"""


@pytest.mark.full
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_fits_and_renders(python):
    python("-c", SCRIPT)
    assert Path("child/render.png").exists()
    assert Path("child.exr").exists()
