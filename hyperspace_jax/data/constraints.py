"""Turns users' labelled pairs into training pairs, and reports their slips."""

import warnings

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from hyperspace_jax.data import given_pairs
from hyperspace_jax.data.holding_out import hold_out
from hyperspace_jax.data.pairs import Constraints, Pairs
from hyperspace_jax.errors import UserError, listing

# One wrong link can join two large groups, and each chain costs a search of its group.
_MAX_CHAINS = 1000
_LEFT_OUT = {
    "unsure": "with no verdict",
    "self": "of an example with itself",
    "repeated": "that repeat an earlier one",
}


def from_given(
    given: given_pairs.GivenPairs,
    size: int,
    ids: np.ndarray | None,
    *,
    validation_fraction: float,
    seed: int,
) -> Constraints:
    """Warns of what it leaves out and of contradictions, which it keeps."""
    pairs, origins = given_pairs.resolve(given, size, ids)
    is_self = pairs.rows[:, 0] == pairs.rows[:, 1]
    unordered = np.column_stack([np.sort(pairs.rows, axis=1), pairs.linked])
    is_new = np.zeros(len(pairs), bool)
    is_new[np.unique(unordered, axis=0, return_index=True)[1]] = True
    left_out = {
        "unsure": np.setdiff1d(np.arange(len(given.cells)), origins),
        "self": origins[is_self],
        "repeated": origins[~is_self & ~is_new],
    }
    pairs, origins = pairs.take(is_new & ~is_self), origins[is_new & ~is_self]
    require_both_kinds(pairs, given.source, "Label some pairs of that kind, and add them.")

    notes = [
        f"{len(found)} {_LEFT_OUT[kind]} ({listing((given.places[at] for at in found), 3)})"
        for kind, found in left_out.items()
        if len(found)
    ]
    if notes:
        warnings.warn(f"{given.source}: pairs left out: {'; '.join(notes)}.", stacklevel=2)
    report = _report(given, pairs, origins)
    counts = {kind: len(found) for kind, found in left_out.items()}
    held = hold_out(pairs.linked, validation_fraction, seed)
    return Constraints(
        pairs.take(~held), pairs.take(held), counts | {"contradictions": len(report)}, report
    )


def require_both_kinds(pairs: Pairs, source: str, remedy: str) -> None:
    if not pairs.has_both_kinds:
        lacking = "unlinked " if pairs.linked.any() else "linked " if len(pairs) else ""
        raise UserError(
            f"{source}: there is no {lacking}pair of distinct examples. Clusters are learnt from "
            f"linked and unlinked pairs together. {remedy if lacking else 'Add some of each.'}"
        )


def contradictions(pairs: Pairs) -> dict[int, list[int]]:
    """For each unlinked pair inside a chain of linked ones, a shortest such chain.

    Both are positions in `pairs`. After the first thousand, the chains are left empty.
    """
    links = np.flatnonzero(pairs.linked)
    first, second = pairs.rows[links].T
    size = int(pairs.rows.max()) + 1
    both_ways = np.r_[first, second], np.r_[second, first]
    graph = sparse.csr_matrix((np.ones(2 * len(links)), both_ways), shape=(size, size))
    link_of = {frozenset(pairs.rows[at].tolist()): int(at) for at in links}
    groups = csgraph.connected_components(graph)[1][pairs.rows]
    chains: dict[int, list[int]] = {}
    for at in np.flatnonzero(~pairs.linked & (groups[:, 0] == groups[:, 1])).tolist():
        chain = chains[at] = []
        if len(chains) <= _MAX_CHAINS:
            node, goal = pairs.rows[at].tolist()
            _, towards_goal = csgraph.breadth_first_order(graph, goal)
            while node != goal:
                chain.append(link_of[frozenset((node, int(towards_goal[node])))])
                node = int(towards_goal[node])
    return chains


def _report(
    given: given_pairs.GivenPairs, pairs: Pairs, origins: np.ndarray
) -> tuple[dict[str, object], ...]:
    """The shortest chains come first, since those are the quickest to check."""
    chains = contradictions(pairs)
    report = tuple(
        {
            "unlinked at": given.places[origins[at]],
            **dict(zip(("first", "second"), given.cells[origins[at]], strict=False)),
            "linked through": ", ".join(given.places[origins[link]] for link in chains[at]),
        }
        for at in sorted(chains, key=lambda at: len(chains[at]) or len(pairs))
    )
    if report:
        place, first, second, chain = report[0].values()
        warnings.warn(
            f"{given.source}: unlinked pairs that contradict a chain of linked ones: "
            f"{len(report)}. For one, {place} parts {first} and {second}, which are joined by "
            f"{chain}. Training goes on with all of them.",
            stacklevel=3,
        )
    return report
