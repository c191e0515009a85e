"""Lets the hosts of a job meet after work that may take one of them hours longer than another."""

import itertools
import json
import time
from typing import Any

from jax._src import distributed

from hyperspace_jax.distributed import hosts

_meetings = itertools.count()


def from_each(value: Any) -> list[Any]:
    """Each host's JSON value. It polls the coordinator, since barriers and collectives time out.

    A host that dies still ends the wait, as JAX then stops the others.
    """
    if hosts.count() == 1:
        return [value]
    client: Any = distributed.global_state.client
    folder, pause = f"hyperspace_jax/meetings/{next(_meetings)}/", 0.01
    client.key_value_set(f"{folder}{hosts.index()}", json.dumps(value))
    while len(entries := client.key_value_dir_get(folder)) < hosts.count():
        time.sleep(pause := min(2 * pause, 2.0))
    return [json.loads(text) for _, text in sorted(entries)]
