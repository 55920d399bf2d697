"""Compilation of kernels: reproducible results, the cache directory, and the source digest."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import remwatch
from remwatch.engine.runtime.jit import compute_source_digest

pytestmark = pytest.mark.slow

PROBE_KERNEL = """
from remwatch.engine.runtime.jit import kernel
from remwatch.engine.nested.constants import VALUE

@kernel
def get_value():
    return VALUE
"""
RUN_PROBE = (
    "from remwatch.engine.probe import get_value as f; print(f(), 'loaded' if f.stats.cache_hits else 'compiled')"
)
RUN_INCREMENTAL_SUMS = """
import numpy as np
from remwatch.engine.summation.rescaling_kernels import create_running_moments
from remwatch.engine.summation.incremental_row_kernels import sum_rows_incrementally as kernel
from remwatch.engine.summation.moment_kernels import SPELL_WEIGHT
from remwatch.engine.state.statistic_kernels import FACTOR, PART, Program
from remwatch.engine.state.dtypes import CHANGE, SPELL

random = np.random.default_rng(0)
parts = np.zeros(3, PART)
parts["column"] = range(3)
integers = np.zeros(0, np.int64)
program = Program(integers, np.zeros(3, FACTOR), parts, integers, integers)
spells = np.zeros(200, SPELL)
spells["row_count"] = 100
spell_weights = np.array([(stratum, 1.0, 0.0) for stratum in range(200)], SPELL_WEIGHT)
scalings = 1 + random.random((200, 3, 2)) / 100
replay = random.random((5, 100)), np.zeros(0, CHANGE), 0, program, spells, scalings, spell_weights
moments = np.zeros((200, 5, 5))
running = create_running_moments(random.random(3))
kernel(*replay, random.random((200, 3)), running, 1e-3, np.zeros((8, 512)), moments)
print('loaded' if kernel.stats.cache_hits else 'compiled', moments.tobytes().hex())
"""


class Installation:
    """A copy of the engine with a probe kernel, and with its own candidates for the cache directory."""

    def __init__(self, root):
        self.root = root
        self.engine = root / "site" / "remwatch" / "engine"
        source = Path(remwatch.__file__).parent / "engine"
        shutil.copytree(source, self.engine, ignore=shutil.ignore_patterns("__pycache__"))
        (self.engine.parent / "__init__.py").touch()
        (self.engine / "probe.py").write_text(PROBE_KERNEL)
        (self.engine / "nested").mkdir()
        (self.engine / "nested" / "constants.py").write_text("VALUE = 1\n")
        (root / "temporary").mkdir()
        self.private_name = f"remwatch-kernels-{os.geteuid()}"

    def block_default_directories(self):
        """Put files where directories are needed. Unlike permissions, this also stops root."""
        for package in {path.parent for path in self.engine.rglob("*.py")}:
            (package / "__pycache__").touch()
        (self.root / "configured").touch()
        (self.root / "home").touch()

    def run_program(self, program=RUN_PROBE):
        environment = os.environ | {
            "PYTHONPATH": str(self.root / "site"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "NUMBA_CACHE_DIR": str(self.root / "configured"),
            "HOME": str(self.root / "home"),
            "XDG_CACHE_HOME": str(self.root / "home" / ".cache"),
            "TMPDIR": str(self.root / "temporary"),
        }
        process = subprocess.run([sys.executable, "-P", "-c", program], env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        self.stderr = process.stderr
        return process.stdout.strip()


@pytest.fixture
def installation(tmp_path):
    return Installation(tmp_path)


def test_compiled_and_cached_kernel_return_identical_bits(installation):
    first_origin, first_bits = installation.run_program(RUN_INCREMENTAL_SUMS).split()
    second_origin, second_bits = installation.run_program(RUN_INCREMENTAL_SUMS).split()
    assert (first_origin, second_origin) == ("compiled", "loaded")
    assert bytes.fromhex(first_bits) == bytes.fromhex(second_bits)


def test_unwritable_directories_fall_back_to_private_temporary_directory(installation):
    installation.block_default_directories()
    assert installation.run_program() == "1 compiled"
    assert f"cannot be cached in {installation.root / 'configured'}" in installation.stderr
    assert installation.run_program() == "1 loaded"
    directory = installation.root / "temporary" / installation.private_name
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700


def test_kernel_runs_without_any_cache_directory(installation):
    installation.block_default_directories()
    (installation.root / "temporary" / installation.private_name).touch()
    assert installation.run_program() == "1 compiled"
    assert "compiled at every start" in installation.stderr


@pytest.mark.parametrize("defect", ["writable", "writable parent", "symbolic link", "other owner"])
def test_cache_that_other_users_can_write_is_not_loaded(installation, defect):
    if defect == "other owner" and os.geteuid() != 0:
        pytest.skip("Only root can change the owner of a directory.")
    assert installation.run_program() == "1 compiled"
    directory = installation.root / "configured" / installation.private_name
    assert list(directory.rglob("*.nbc"))
    if defect == "writable":
        directory.chmod(0o770)
    elif defect == "writable parent":
        directory.parent.chmod(0o777)
    elif defect == "symbolic link":
        directory.symlink_to(directory.rename(installation.root / "elsewhere"))
    else:
        os.chown(directory, 1234, 1234)
    assert installation.run_program() == "1 compiled"
    assert "cannot be cached" in installation.stderr


def test_kernel_runs_if_cache_directory_disappears(installation):
    remove_cache = "import os, shutil, remwatch.engine.probe; shutil.rmtree(os.environ['NUMBA_CACHE_DIR']); "
    assert installation.run_program(remove_cache + RUN_PROBE) == "1 compiled"
    assert "cannot be saved" in installation.stderr


def test_kernel_is_recompiled_only_after_imported_module_changes(installation):
    nested = installation.engine / "nested"
    (nested / "constants.py").write_text("from remwatch.engine.nested import (\n    codes,\n)\nVALUE = codes.VALUE\n")
    (nested / "codes.py").write_text("VALUE = 1\n")
    assert installation.run_program() == "1 compiled"
    (nested / "unrelated.py").write_text("VALUE = 3\n")
    assert installation.run_program() == "1 loaded"
    (nested / "codes.py").write_text("VALUE = 2\n")
    assert installation.run_program() == "2 compiled"


def test_source_digest_depends_on_nested_paths_and_contents_only(tmp_path):
    module = tmp_path / "first" / "model" / "opcodes.py"
    module.parent.mkdir(parents=True)
    module.write_text("ADD = 0\n")
    original = compute_source_digest(tmp_path / "first")

    copy = shutil.copytree(tmp_path / "first", tmp_path / "second")
    (copy / "model" / "opcodes.pyc").write_bytes(b"bytecode")
    assert compute_source_digest(copy) == original

    (copy / "model").rename(copy / "state")
    module.write_text("ADD = 1\n")
    assert len({original, compute_source_digest(copy), compute_source_digest(tmp_path / "first")}) == 3
