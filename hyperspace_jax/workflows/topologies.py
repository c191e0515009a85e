"""Accelerators that are not here, to compile for. Only their compiler has to be installed."""

import importlib.util
import os
import pkgutil
import re
from typing import Any, NamedTuple

import jax

from hyperspace_jax.errors import UserError, require, suggest

# The memory of one of JAX's devices, in GiB. Before v4, a chip was two of them.
_TPU_MEMORY = {"v2": 8, "v3": 16, "v4": 32, "v5e": 16, "v5p": 95, "v6e": 32}
_H100_BYTES = 84_942_979_072
# The H100 SXM with 80 GB, in the fields of XLA's GpuDeviceInfoProto, with XLA's own values.
_H100 = {
    "device_memory_size": _H100_BYTES,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "clock_rate_ghz": 1.98,
    "core_count": 132,
    "fpus_per_core": 128,
    "threads_per_warp": 32,
    "threads_per_block_limit": 2**10,
    "threads_per_core_limit": 2**11,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
}
_GPUS_PER_HOST = 8
_GPU_FRACTION = 0.75  # Of a card's memory, which JAX takes unless it is told otherwise.


class Topology(NamedTuple):
    devices: list[jax.Device]
    memory: int  # The bytes that a program may use on each.
    compiler_options: dict[str, Any]


def named(name: str) -> Topology:
    kind, _, size = name.lower().partition(":")
    is_gpu = kind == "h100"
    holds = re.fullmatch(r"[1-9]\d*" if is_gpu else r"\d+(x\d+){1,2}", size)
    if size and not is_gpu and kind not in _TPU_MEMORY:
        raise UserError(f'--topology names "{kind}". {suggest(kind, ["h100", *_TPU_MEMORY])}')
    wanted = "a number of GPUs, as in h100:8, or a kind of TPU and its grid, as in v5e:8x8"
    require(bool(holds), "--topology", name, wanted)
    return _gpus(int(size)) if is_gpu else _tpus(kind, size)


def _gpus(count: int) -> Topology:
    hosts, each = -(-count // _GPUS_PER_HOST), min(count, _GPUS_PER_HOST)
    require(hosts * each == count, "The number of GPUs", count, "up to 8, or a multiple of 8")
    plugins = importlib.util.find_spec("jax_plugins")
    installed = pkgutil.iter_modules(plugins.submodule_search_locations or []) if plugins else ()
    if not any("cuda" in plugin.name for plugin in installed):
        raise UserError(
            'A dry run for GPUs needs their compiler, but no GPU or driver. Install the "cuda" '
            'extra (in a clone: pip install ".[cuda]").'
        )
    card = " ".join(f"{field}: {value}" for field, value in _H100.items())
    target = (
        f'platform_name: "CUDA" device_description_str: "H100" gpu_device_info {{ {card} }} '
        "dnn_version_info { major: 9 }"
    )
    devices = _described("", platform="cuda", target_config=target, topology=f"1x{hosts}x{each}")
    fraction = float(os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION", _GPU_FRACTION))
    # With no card to try tilings on, XLA fails on some of its own products. cuBLAS takes them all.
    return Topology(devices, int(fraction * _H100_BYTES), {"xla_gpu_enable_triton_gemm": False})


def _tpus(kind: str, grid: str) -> Topology:
    if importlib.util.find_spec("libtpu") is None:
        raise UserError(
            'A dry run for TPUs needs their compiler (700 MB). Install the "tpu" extra (in a '
            'clone: pip install ".[tpu]").'
        )
    # Left alone, the compiler asks a cloud metadata server which machine it is on.
    os.environ["TPU_SKIP_MDS_QUERY"] = "true"
    os.environ.setdefault("TPU_ACCELERATOR_TYPE", "v5litepod-64")
    os.environ.setdefault("TPU_WORKER_HOSTNAMES", "localhost")
    try:
        return Topology(_described(f"{kind}:{grid}", platform="tpu"), _TPU_MEMORY[kind] * 2**30, {})
    except jax.errors.JaxRuntimeError as error:
        raise UserError(f"There is no topology {kind}:{grid} ({error}). Try v5e:8x8.") from error


def _described(name: str, **description: str) -> list[jax.Device]:
    from jax.experimental import topologies

    jax.config.update("jax_platforms", "cpu")  # Any accelerator that is here stays untouched.
    jax.config.update("jax_enable_compilation_cache", False)  # Only a device could read it back.
    return topologies.get_topology_desc(name, **description).devices
