"""Meshes of stand-in devices, which have the attributes that JAX reads from real ones."""

import dataclasses
import itertools
import math

import numpy as np
import pytest

from hyperspace_jax.distributed import meshes


@dataclasses.dataclass(frozen=True)
class Device:
    id: int
    platform: str
    device_kind: str
    slice_index: int
    process_index: int
    coords: tuple[int, ...] = ()
    core_on_chip: int = 0


def tpus(kind, grid, slices=1):
    places = [place[::-1] for place in itertools.product(*map(range, grid[::-1]))]
    chips = enumerate(itertools.product(range(slices), places))
    return [Device(at, "tpu", kind, part, at // 4, place) for at, (part, place) in chips]


def gpus(nodes, each):
    return [Device(at, "gpu", "H100", at // each, at) for at in range(nodes * each)]


def slices_on_class_axes(mesh):
    return {len({device.slice_index for device in line}) for line in mesh.devices}


@pytest.mark.parametrize(
    "devices",
    [
        *(tpus("TPU v4", grid) for grid in ((2, 2, 1), (2, 2, 4), (4, 4, 4), (4, 4, 12))),
        *(tpus("TPU v5p", grid) for grid in ((2, 2, 2), (2, 4, 4), (4, 4, 8))),
        *(tpus("TPU v6 lite", grid) for grid in ((2, 4, 1), (4, 4, 1), (8, 8, 1), (16, 16, 1))),
        *(tpus("TPU v5 lite", grid) for grid in ((2, 2, 1), (4, 8, 1), (16, 16, 1))),
        tpus("TPU v5 lite", (4, 4, 1), slices=3),
        tpus("TPU v5p", (2, 2, 4), slices=2),
        gpus(2, 8),
        gpus(6, 4),
    ],
    ids=lambda devices: f"{devices[0].device_kind}-{len(devices)}",
)
def test_every_divisor_gives_a_mesh_whose_class_axis_spans_the_fewest_slices(devices):
    per_slice = sum(device.slice_index == 0 for device in devices)
    for shards in (count for count in range(1, len(devices) + 1) if not len(devices) % count):
        mesh = meshes.mesh_of(devices, shards)
        assert dict(mesh.shape) == {"data": len(devices) // shards, "classes": shards}
        assert sorted(device.id for device in mesh.devices.flat) == list(range(len(devices)))
        assert slices_on_class_axes(mesh) == {shards // math.gcd(shards, per_slice)}


def test_the_class_axis_follows_a_tpus_links():
    for line in meshes.mesh_of(tpus("TPU v4", (4, 4, 4)), 4).devices:
        steps = np.abs(np.diff([device.coords for device in line], axis=0)).sum(axis=1)
        assert steps.tolist() == [1, 1, 1]


@pytest.mark.parametrize("devices", [tpus("TPU v4", (2, 2, 1))[:3], gpus(2, 8)[:12]], ids=len)
def test_num_devices_may_cut_a_slice(devices):
    assert {*meshes.mesh_of(devices, 3).devices.flat} == {*devices}
