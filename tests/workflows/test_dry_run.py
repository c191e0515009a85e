import importlib.util
import subprocess

import pytest

from hyperspace_jax.cli.main import main
from hyperspace_jax.workflows import dry_run
from tests.helpers import COMMAND, ONE_DEVICE

pytestmark = pytest.mark.slow

HAS_GPU_COMPILER = importlib.util.find_spec("jax_plugins") is not None
MILLION = ["dry-run", "--config=distarc:vectors", "--classes=1000003", "--input-shape=512"]
MILLION += ["--config.model.embedding_dim=512", "--config.batch_size=4096"]


def test_collectives_are_counted_with_their_bytes():
    program = """
      %a = (f32[8,4]{1,0:T(8,128)}, bf16[10]{0}) all-reduce(%x, %y), replica_groups=[1,8]<=[8]
      %b = (f32[2], f32[16]) all-gather-start(%x)
      %c = f32[16]{0} all-gather-done(%b)
      %d = f32[] all-reduce(%z)"""
    assert dry_run.collectives(program) == {"all-gather": (1, 64), "all-reduce": (2, 152)}


@pytest.mark.parametrize(
    ("topology", "message"),
    [
        ("h100", "as in h100:8"),
        ("h100:0", "as in h100:8"),
        ("h100:2x4", "as in h100:8"),
        ("v5e:8", "as in v5e:8x8"),
        ("h100:12", "multiple of 8"),
        ("h200:8", 'Did you mean "h100"'),
        pytest.param(
            "H100:8", '"cuda" extra', marks=pytest.mark.skipif(HAS_GPU_COMPILER, reason="")
        ),
    ],
)
def test_a_topology_that_cannot_be_compiled_for_is_refused(topology, message, capsys):
    assert main([*MILLION, f"--topology={topology}"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.skipif(not HAS_GPU_COMPILER, reason='needs the "cuda" extra')
@pytest.mark.parametrize("cards", [1, 8])
def test_a_million_classes_take_an_h100_little_more_than_their_state_and_gradient(cards):
    command = [*COMMAND, *MILLION, f"--topology=h100:{cards}", f"--config.head.shards={cards}"]
    done = subprocess.run(command, capture_output=True, text=True, env=ONE_DEVICE, check=True)
    cells = {line[:15].strip(): line[15:].split() for line in done.stdout.splitlines()}
    weights = 1_000_003 * 512 * 4 / 2**30 / cards
    assert float(cells["of which state"][0]) == pytest.approx(3 * weights, abs=0.02)  # With Adam's.
    assert float(cells["memory per chip"][0]) < 4 * weights + 1
    assert cells["fits"] == ["yes"] and "Compiled, not run" in done.stdout
