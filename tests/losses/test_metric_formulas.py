"""What no peer has, against the formulas in plain loops."""

import functools
import itertools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from hyperspace_jax import losses, miners
from tests.helpers import assert_close, needs_eight_devices, numeric_gradient, reference

REFERENCE = reference("pairs")
X, Y, W = REFERENCE["embeddings"] / 4, REFERENCE["labels"], REFERENCE["weights"] / 4
KEY = jax.random.key(0)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def distances(x, y, metric, c=None):
    x, y = np.asarray(x, float), np.asarray(y, float)
    if metric != "poincare":
        return cdist(unit(x), unit(y)) if metric == "sphere" else cdist(x, y)
    x, y = (np.tanh(c**0.5 * np.linalg.norm(v, axis=1, keepdims=True)) * unit(v) for v in (x, y))
    rooms = np.outer(1 - (x**2).sum(1), 1 - (y**2).sum(1))
    return np.arccosh(1 + 2 * cdist(x, y) ** 2 / rooms) / c**0.5


def cross_entropy(logits, labels):
    return logsumexp(logits, axis=1) - logits[np.arange(len(labels)), labels]


def plain_triplet(d, labels, margin, semihard):
    terms = [
        d[a, p] - d[a, n] + margin
        for a, p in itertools.permutations(range(len(d)), 2)
        if labels[a] == labels[p]
        for n in np.flatnonzero(labels != labels[a])
        if d[a, n] > d[a, p] or not semihard
    ]
    return np.mean([term for term in terms if term > 0])


@pytest.mark.parametrize("semihard", [False, True])
@pytest.mark.parametrize("classes", [2, 20], ids=["many positives", "few"])
def test_triplets_are_counted_as_a_plain_loop_does_even_in_ties(classes, semihard):
    x = np.random.default_rng(0).integers(12, size=(70, 1)).astype("f")
    y, options = np.arange(70) % classes, {"margin": 2.0, "semihard": semihard}
    loss = functools.partial(losses.triplet, metric="euclidean", **options)
    assert_close(jax.jit(loss)(x, y), plain_triplet(cdist(x, x), y, **options))


@pytest.mark.parametrize("space", [{"metric": "euclidean"}, {"metric": "poincare", "c": 0.3}])
def test_off_the_sphere_a_similarity_is_minus_the_distance(space):
    d, to_proxies = distances(X, X, **space), distances(X, W, **space)
    positives, negatives = (Y[:, None] == Y) & ~np.eye(32, dtype=bool), Y[:, None] != Y
    pull, push = (
        np.log1p((np.exp(gain * (2 - d)) * mask).sum(1)) / abs(gain)
        for gain, mask in ((-2, positives), (5, negatives))
    )
    others = (np.exp(-d / 0.5) * negatives).sum(1, keepdims=True)
    own, near = Y[:, None] == np.arange(7), 2 - to_proxies
    of_anchors = [
        np.log1p((np.exp(3 * (0.1 + sign * near)) * mask).sum(0)).sum() / count
        for sign, mask, count in ((-1, own, 6), (1, ~own, 7))
    ]

    @jax.jit
    def ours(x):
        return [
            losses.contrastive(x, Y, negative_margin=3.0, **space),
            losses.triplet(x, Y, margin=0.3, **space),
            losses.multi_similarity(x, Y, beta=5.0, base=-2.0, **space),
            losses.ntxent(x, Y, temperature=0.5, **space),
            losses.proxy_nca(x, W, Y, scale=2.0, **space),
            losses.soft_triple(x, W[:, None], Y, scale=2.0, margin=0.0, **space),
            losses.proxy_anchor(x, W, Y, scale=3.0, base=-2.0, **space),
        ]

    expected = [
        d[positives].mean() + (3 - d[negatives & (d < 3)]).mean(),
        plain_triplet(d, Y, 0.3, False),
        (pull + push).mean(),
        np.log1p(others * np.exp(d / 0.5))[positives].mean(),
        cross_entropy(-2 * to_proxies**2, Y),
        cross_entropy(-2 * to_proxies, Y),
        sum(of_anchors),
    ]
    jax.tree.map(assert_close, ours(X), expected)


def test_the_curvature_has_its_gradient():
    def exact(c):
        return cross_entropy(-(distances(X, W, "poincare", c[0]) ** 2), Y).mean()

    slope = jax.jit(jax.grad(lambda c: losses.proxy_nca(X, W, Y, metric="poincare", c=c).mean()))
    assert_close(slope(0.3), numeric_gradient(exact, np.array([0.3]))[0], 1e-4)


def test_ntxent_on_views_is_simclrs_loss():
    logits = unit(X) @ unit(X).T / 0.2 - 1e9 * np.eye(32)
    expected = cross_entropy(logits, np.arange(32) ^ 1).mean()
    assert_close(jax.jit(losses.ntxent)(X.reshape(16, 2, 16), temperature=0.2), expected)


def test_logit_norm_is_cross_entropy_on_logits_of_one_length():
    loss = jax.jit(losses.logit_norm)
    expected = cross_entropy(unit(X @ W.T + W[:, 0]) / 0.04, Y)
    assert_close(loss(X, W, Y, bias=W[:, 0]), expected)
    assert_close(loss(1000 * X, W, Y, bias=1000 * W[:, 0]), expected)


def test_cider_is_the_authors_where_each_class_comes_once():
    x, y = X[:5].astype(float), np.array([4, 0, 2, 6, 3])

    def moved(x):
        prototypes = unit(W.astype(float))
        for point, label in zip(unit(x), y, strict=True):
            prototypes[label] = unit(0.8 * prototypes[label] + 0.2 * point)
        return prototypes

    def exact(changed):
        odds = np.exp(moved(changed) @ moved(changed).T / 0.1) * (1 - np.eye(7))
        compactness = cross_entropy(unit(changed) @ moved(x).T / 0.1, y).mean()
        return np.log(odds.sum(1) / 6).mean() + 2 * compactness

    value, gradient = jax.jit(jax.value_and_grad(losses.cider))(X[:5], W, y, momentum=0.8)
    assert_close(value, exact(x))
    assert_close(gradient, numeric_gradient(exact, x))
    assert_close(jax.jit(losses.cider_prototypes)(X[:5], W, y, momentum=0.8), moved(x))


def test_hyperbolic_logits_match_geoopt_and_stay_exact_far_out():
    known = reference("hyperbolic")
    u, a, r, c = (known[name] for name in ("u", "normals", "offsets", "curvature"))
    logits, labels = jax.jit(losses.hyperbolic_logits), np.arange(12) % 5
    assert_close(logits(u, a, r, float(c)), known["logits"])
    loss = jax.jit(losses.hyperbolic_softmax)(u, a, labels, offsets=r, c=float(c))
    assert_close(loss, cross_entropy(known["logits"], labels))

    def exact(v, normal, offset):
        t, cosine = 2 * float(np.linalg.norm(v)), float(unit(v) @ unit(normal))
        side = mpmath.sinh(t) * cosine * np.cosh(2 * offset) - mpmath.cosh(t) * np.sinh(2 * offset)
        return 2 * np.linalg.norm(normal) * float(mpmath.asinh(side))

    far = (unit(u) * np.geomspace(1e-4, 1000, 12)[:, None]).astype("f")
    expected = [[exact(v.astype(float), *plane) for plane in zip(a, r, strict=True)] for v in far]
    np.testing.assert_allclose(logits(far, a, r), expected, rtol=1e-4)


def test_distance_weighted_draws_in_inverse_proportion_to_the_density():
    x, y = X[:12, :4], np.r_[0, 0, 1 + np.arange(10)]
    d = np.maximum(distances(x, x, "sphere")[0], 0.5)
    chances = softmax(np.where((y > 0) & (d < 1.4), -np.log(d**2 * (1 - d**2 / 4) ** 0.5), -np.inf))
    draw = jax.jit(jax.vmap(lambda key: miners.distance_weighted(x, y, key=key)))
    positives, negatives = draw(jax.random.split(KEY, 20_000))
    assert np.array_equal(negatives.sum(axis=2), positives.sum(axis=2))
    assert np.count_nonzero(chances) > 2
    np.testing.assert_allclose(negatives[:, 0].mean(axis=0), chances, atol=0.015)


def test_given_pairs_take_the_place_of_labels_and_no_anchor_meets_itself():
    same = Y[:, None] == Y
    assert_close(jax.jit(losses.circle)(X, pairs=(same, ~same)), REFERENCE["circle"])


def test_a_memory_keeps_the_latest_and_skips_empty_places_and_each_anchors_own_copy():
    memory, seen = losses.CrossBatchMemory.empty(20, 16), np.arange(0)
    for batch in np.arange(24).reshape(3, 8):
        memory, seen = memory.add(X[batch], Y[batch]), np.r_[batch, seen][:20]
        d, same = distances(X[batch], X[seen], "sphere"), Y[batch, None] == Y[seen]
        others = (np.exp(-(d**2) / 2) * ~same).sum(1, keepdims=True)
        expected = np.log1p(others * np.exp(d**2 / 2))[same & (batch[:, None] != seen)].mean()
        loss = jax.jit(losses.ntxent)(X[batch], Y[batch], references=memory, temperature=1.0)
        assert_close(loss, expected)
    assert not jax.grad(lambda x: memory.add(x, Y[:8]).embeddings.sum())(X[:8]).any()


@needs_eight_devices
def test_a_memory_and_views_are_the_same_in_a_users_pmap():
    def both(x, y, **axis):
        memory = losses.CrossBatchMemory.empty(40, 16).add(x, y, **axis)
        views = losses.ntxent(x.reshape(-1, 2, 16), **axis)
        return jnp.stack([losses.multi_similarity(x, y, references=memory, **axis), views])

    each = jax.pmap(functools.partial(both, axis_name="d"), "d")
    assert_close(each(X.reshape(8, 4, 16), Y.reshape(8, 4)), [jax.jit(both)(X, Y)] * 8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: losses.triplet(X), "Give labels"),
        (lambda: losses.ntxent(X), r"\[examples, views, dim\]"),
        (lambda: losses.triplet(X, pairs=(Y, Y, Y)), "two boolean masks"),
        (lambda: losses.triplet(X, Y, references=(X[:, :3], Y)), r"must be \[count, 16\]"),
        (lambda: losses.triplet(X, Y, references=(X, Y, Y)), "or a CrossBatchMemory"),
        (lambda: losses.triplet(X, Y, metric="cosine"), "metric must be"),
        (lambda: losses.triplet(X, Y, c=2.0), "c has no effect"),
        (lambda: losses.triplet(X, Y, metric="poincare", precision="bfloat16"), "precision must"),
        (lambda: losses.circle(X, Y, metric="poincare"), 'must be "sphere"'),
        (lambda: losses.soft_triple(X, W, Y), "centres"),
        (lambda: losses.subcenter_arcface(X, W[:, None], Y, margin=28.6), "radians"),
        (lambda: losses.arcface(X, W, Y, margin=28.6), "radians"),
        (lambda: losses.hyperbolic_logits(X, W, W), "offsets must be"),
        (lambda: losses.CrossBatchMemory.empty(8, 16).add(X, Y), "cannot hold"),
    ],
)
def test_a_misread_argument_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(call)


def episode_loss(points, labels, shots):
    by_class = {label: points[labels == label] for label in set(labels.tolist())}
    means = {label: own[:shots].mean(axis=0) for label, own in by_class.items()}
    terms = [
        np.sum((query - means[label]) ** 2)
        + np.log(sum(np.exp(-np.sum((query - mean) ** 2)) for mean in means.values()))
        for label, own in by_class.items()
        for query in own[shots:]
    ]
    return np.mean(terms)


@pytest.mark.parametrize("shots", [1, 3])
def test_the_prototypical_loss_is_its_formula_with_padding_and_over_devices(shots):
    random = np.random.default_rng(shots)
    points, labels = random.normal(size=(32, 3)).astype("f"), random.integers(-2, 5, 32)
    where = random.uniform(size=32) < 0.8
    expected = episode_loss(points[where], labels[where], shots)
    points[~where] = np.nan
    found = jax.jit(lambda x: losses.prototypical(x, labels, shots=shots, where=where))(points)
    count = jax.device_count()
    spread = jax.pmap(
        lambda x, y, w: losses.prototypical(x, y, shots=shots, where=w, axis_name="batch"), "batch"
    )(*(part.reshape(count, -1, *part.shape[1:]) for part in (points, labels, where)))
    np.testing.assert_allclose([found, *spread], expected, rtol=1e-5)


@pytest.mark.parametrize("labels", [[0, 0, 1, 1], [0, 1, 2, 3], [0, 0, 0, 0]])
def test_the_prototypical_gradient_is_finite_on_equal_points(labels):
    found = jax.value_and_grad(losses.prototypical)(np.zeros((4, 2), "f"), np.array(labels))
    assert all(np.isfinite(part).all() for part in found)


def test_squared_triplets_on_the_sphere_are_twice_those_of_cosines():
    random = np.random.default_rng(0)
    points, labels = random.normal(size=(24, 4)), np.arange(24) % 3
    unit = points / np.linalg.norm(points, axis=1, keepdims=True)
    cosines, alike = unit @ unit.T, labels[:, None] == labels
    gaps = (cosines[:, :, None] - cosines[:, None])[
        (alike ^ np.eye(24, dtype=bool))[..., None] & ~alike[:, None]
    ]
    expected = np.mean(0.2 - gaps[(gaps > 0) & (gaps < 0.2)])
    found = losses.triplet(points, labels, margin=0.4, squared=True, semihard=True)
    np.testing.assert_allclose(found, 2 * expected, rtol=1e-4)
