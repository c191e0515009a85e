"""How the processes of a job find each other, and what they check before any work."""

import os
import re
import sys
from typing import Any

import jax
from jax.sharding import Mesh

from hyperspace_jax.distributed import hosts, memory, meshes, preemption
from hyperspace_jax.errors import UserError, require

_SILENCE_SECONDS = 60  # After which a host counts as dead, and the others stop.


def connect(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Joins the hosts. With no coordinator, JAX detects Cloud TPU, Slurm or another cluster."""
    given: dict[str, Any] = {"local_device_ids": own_gpus()}
    if coordinator is not None:
        host, _, port = coordinator.rpartition(":")
        require(bool(host) and port.isdecimal(), "--coordinator", coordinator, "HOST:PORT")
        if processes is None or process_id is None:
            raise UserError("--coordinator needs --num-processes and --process-id. Add them.")
        require(0 <= process_id < processes, "--process-id", process_id, f"below {processes}")
        given |= {"num_processes": processes, "process_id": process_id}
        given |= {"coordinator_address": coordinator, "cluster_detection_method": "deactivate"}
        if host in ("localhost", "127.0.0.1"):  # JAX would listen on every interface.
            given["coordinator_bind_address"] = coordinator
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=_SILENCE_SECONDS, **given)
    except ValueError as error:
        raise UserError(
            f"--distributed found no cluster ({error}). Start it on every host of a TPU pod or "
            "under srun, or give --coordinator, --num-processes and --process-id in its place."
        ) from error
    start()


def start(*, is_one_of_many: bool = False) -> None:
    """Has the hosts meet before any reads data, or refuses hosts that do not know of each other.

    The tasks of a Slurm step may work apart if each `is_one_of_many` that share a sweep.
    """
    if jax.distributed.is_initialized():
        preemption.take_from_jax()
        hosts.wait("started")  # It starts the backend, for which hosts wait only two minutes.
        preemption.heed_what_jax_noted()
        return
    remedy = (
        "and each would write the run. Add --distributed, or in Python call "
        "jax.distributed.initialize() first."
    )
    if (tasks := _tasks_in_step()) > 1 and not is_one_of_many:
        raise UserError(
            f"This Slurm step has {tasks} tasks, {remedy} If they are separate runs, give each "
            "SLURM_STEP_NUM_TASKS=1."
        )
    named = os.environ.get("TPU_WORKER_HOSTNAMES", "").count(",") + 1
    is_alone = os.environ.get("TPU_PROCESS_BOUNDS") == "1,1,1"
    # The environment is asked first, since a pod's backend waits for all of its hosts.
    if (count := named if named > 1 and not is_alone else jax.process_count()) > 1:
        raise UserError(f"This TPU pod has {count} hosts, {remedy}")


def own_gpus() -> list[int] | None:
    """A Slurm task's share of the GPUs that it sees. JAX would give each task one.

    An empty list stands for all of them, and None leaves the choice to JAX.
    """
    environment = os.environ
    if not _tasks_in_step() or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    # Such as "2(x3),1", for three nodes of two tasks and one node of one.
    counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", ""))
    by_node = [int(tasks) for tasks, nodes in counts for _ in range(int(nodes or 1))]
    evenly = -(-_tasks_in_step() // int(environment.get("SLURM_STEP_NUM_NODES", 1)))
    tasks = by_node[int(environment.get("SLURM_NODEID", 0))] if by_node else evenly
    on_node = int(environment.get("SLURM_GPUS_ON_NODE", 0))
    listed = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")
    seen = len(listed.split(",")) if listed else on_node
    is_bound = "SLURM_GPUS_PER_TASK" in environment or 0 < seen < max(on_node, tasks)
    if tasks == 1 or is_bound:
        return []
    if seen % tasks:
        raise UserError(
            f"{tasks} Slurm tasks cannot share this node's {seen} GPUs equally. Start one task per "
            "GPU, or one per node."
        )
    each, place = seen // tasks, int(environment["SLURM_LOCALID"])
    return list(range(place * each, (place + 1) * each)) or None


def describe(mesh: Mesh) -> None:
    device, slices = mesh.devices.flat[0], len({*map(meshes.slice_of, mesh.devices.flat)})
    size = (
        "the host's"
        if device.platform == "cpu"
        else f"{memory.capacity() / 2**30:.1f} GiB per device"
    )
    line = (
        f"hosts: {hosts.count()}, slices: {slices}, devices: {mesh.size} of {jax.device_count()} "
        f"({device.device_kind}), mesh: {mesh.shape[meshes.DATA]} data x "
        f"{mesh.shape[meshes.CLASSES]} classes, memory: {size}"
    )
    if hosts.is_writer():
        print(f"hyperspace: {line}", file=sys.stderr, flush=True)


def _tasks_in_step() -> int:
    """0 outside `srun`. A batch script has SLURM_NTASKS too, though it runs only once."""
    in_step = os.environ.get("SLURM_NTASKS", 1) if "SLURM_STEP_NODELIST" in os.environ else 0
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", in_step))
