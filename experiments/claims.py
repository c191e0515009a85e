"""The five papers' claims. The papers' results are typed here; ours are read from result files."""

from functools import partial

from result_files import cell, figure, parsed, rows
from verdicts import Claim, Finding, against, beats, first_row_beats, measured, not_run

FEATURES = "An MLP on CIFAR-100 features"
GPU = "a GPU"


def distarc() -> list[Claim]:
    tuned = partial(first_row_beats, "losses", "", "cifar100_features, D=128")
    ablated = partial(first_row_beats, "distarc_ablations")
    learning = partial(first_row_beats, "distarc_behaviour", "")
    fashion, both = "An MLP on Fashion-MNIST", ("distarc", "cross_entropy")

    def searched(heading: str, setting: str, column: str, **options: bool) -> Finding:
        pair = ((setting, loss) for loss in both)
        return first_row_beats("distarc", heading, column, *pair, **options)

    faces = {
        loss: figure("faces", "", ("small CNN at 48 px", loss), "accuracy")
        for loss in ("distarc", "arcface")
    }
    own_ece, other_ece = (
        figure("every_evaluator", "cifar100_features", (loss, "no"), "ece/scaled") for loss in both
    )
    own_faces = faces.pop("distarc")
    chi_squared = figure("distarc_behaviour", "McNemar's test", "test", "χ²")
    accuracy = learning("accuracy", *both)
    return [
        measured(
            "More accurate on CIFAR-100",
            "89.52% against 85.16% (cross-entropy), 82.67% (ArcFace), 83.11% (CosFace), with "
            "iResNet-50",
            FEATURES,
            tuned(*both, "arcface", "cosface"),
        ),
        measured(
            "More accurate with a pretrained backbone",
            "85.74% against 82.41% (cross-entropy), with ViT-B",
            "ResNet-18's last block, on 10,000 images",
            searched("Fine-tuning a backbone's last block", "last block", "accuracy"),
        ),
        not_run(
            "More accurate on TinyImageNet",
            "64.01% against 60.24% (cross-entropy), 61.47% (ArcFace), 62.01% (CosFace), with "
            "iResNet-50",
            "distarc",
            f"{GPU} and TinyImageNet",
        ),
        measured(
            "Radii 10 to 100 are best",
            "95.82% against 95.48% (5 to 50), 94.18% (1 to 10), on CIFAR-10",
            fashion,
            ablated("radii", "accuracy", "10 to 100", "5 to 50", "1 to 10"),
        ),
        measured(
            "λ = 0.005 is best",
            "95.82% against 94.55% (0.001), 95.17% (0.002), 94.07% (0.01), on CIFAR-10",
            fashion,
            ablated("lambda", "accuracy", "0.005", "0.001", "0.002", "0.01"),
        ),
        measured(
            "The distance term δ helps",
            "An ablation",
            fashion,
            ablated("terms", "accuracy", "all three", "cos θ and cos φ"),
        ),
        measured(
            "The term cos φ helps",
            "An ablation",
            fashion,
            ablated("terms", "accuracy", "all three", "cos θ and δ"),
        ),
        measured(
            "Ten spheres beat fewer",
            "An ablation",
            fashion,
            ablated("spheres", "accuracy", "10", "5", "2", "1"),
        ),
        measured(
            "Better calibrated, after temperature scaling",
            "ECE 0.337 against 0.467 (cross-entropy), on CIFAR-100",
            f"{FEATURES}, with 28 trials against 8",
            searched("A wider search", "D=128", "ece/scaled", lower=True),
        ),
        measured(
            "The same, when both are tuned alike",
            "As above",
            f"{FEATURES}, with 8 trials each",
            beats("every_evaluator", own_ece, {"cross_entropy": other_ece}, lower=True),
        ),
        measured(
            "Better by McNemar's test (more accurate, with χ² above 3.84)",
            "χ² = 4.848, on TinyImageNet",
            FEATURES,
            accuracy._replace(
                ours=f"χ² = {chi_squared}; {accuracy.ours}",
                holds=accuracy.holds and chi_squared.value > 3.84,
            ),
        ),
        measured(
            "Converges faster",
            "Training curves",
            f"{FEATURES}, after 2 of 8 epochs",
            learning("after 2 epochs", *both),
        ),
        measured("Surer when it is right", "A comparison", FEATURES, learning("confidence", *both)),
        measured(
            "Verifies faces as well as ArcFace (at most a point behind)",
            "LFW 99.82% for both",
            "A small CNN on 30 of ORL's people",
            Finding(
                against(own_faces, faces), own_faces.value >= faces["arcface"].value - 1, "faces"
            ),
        ),
        not_run(
            "The same on the large face sets",
            "Against ArcFace: AgeDB-30 98.21% and 98.15%; CA-LFW 94.87% and 95.45%; CP-LFW 91.10% "
            "and 92.08%",
            "distarc",
            "several GPUs and MS1Mv2",
        ),
        not_run(
            "Works on CUB-200 and ImageNet, and identifies faces in D-LORD",
            "Further tables",
            "distarc",
            "several GPUs and those sets",
        ),
    ]


def virtual_softmax() -> list[Claim]:
    def on(data: str, column: str, **options: bool) -> Finding:
        pair = ((data, loss) for loss in ("virtual_softmax", "cross_entropy"))
        return first_row_beats("small_cnn", "", column, *pair, **options)

    def untried(data: str, paper: str, needs: str) -> Claim:
        return not_run(f"More accurate on {data}", paper, "virtual_softmax", needs)

    mnist = "The small CNN on MNIST"
    return [
        measured("More accurate on MNIST", "99.72% against 99.65%", mnist, on("mnist", "accuracy")),
        measured(
            "More accurate on CIFAR-100",
            "73.98% against 72.3%; augmented, 75.99% against 74.48%",
            "The small CNN on CIFAR-100, with no augmentation",
            on("cifar100", "accuracy"),
        ),
        measured(
            "Classes are more compact",
            "Cosines within a class",
            mnist,
            on("mnist", "within a class"),
        ),
        measured(
            "Classes lie further apart",
            "Cosines between classes",
            mnist,
            on("mnist", "between classes", lower=True),
        ),
        untried("SVHN", "98.07% against 97.89%", f"{GPU} and SVHN"),
        untried("CIFAR-10", "92.73% against 91.8%", f"{GPU} and CIFAR-10"),
        untried("ImageNet32", "48.84% against 47.63%", f"{GPU} and ImageNet32"),
        untried("faces", "LFW and SLLFW", f"{GPU} and CASIA-WebFace"),
    ]


def hypstructure() -> list[Claim]:
    def on(data: str, column: str, **options: bool) -> Finding:
        own, flat = (
            figure("hypstructure", data, ("normface", terms), column)
            for terms in ("hypstructure", "none")
        )
        return beats("hypstructure", own, {"flat": flat}, **options)

    cifar = partial(on, "cifar100_features")
    return [
        measured(
            "Follows the tree (CPCC)",
            "0.766 against 0.534 (flat), on CIFAR-100 with ResNet-34",
            FEATURES,
            cifar("cpcc/poincare"),
        ),
        measured(
            "More tree-like (a lower δ_rel, at the authors' radius)",
            "0.127 against 0.209",
            FEATURES,
            cifar("at the authors' radius", lower=True),
        ),
        measured("More accurate", "76.68% against 74.96%", FEATURES, cifar("accuracy")),
        measured(
            "More accurate on coarse classes",
            "86.01% against 84.15%",
            FEATURES,
            cifar("coarse_accuracy"),
        ),
        measured(
            "Detects OOD inputs better (AUROC)",
            "88.21 against 85.90 (SSD+)",
            f"{FEATURES}, with `ssd`",
            cifar("ssd"),
        ),
        measured("The same with `knn`", "88.21 against 86.14 (KNN+)", FEATURES, cifar("knn")),
        measured(
            "Eigenvalues fall in groups, by the tree's levels",
            "Theorem 5.1",
            "An MLP on CLINC150; the ratio across the first gap",
            on("clinc150", "spectrum_gap/depth_1"),
        ),
        not_run(
            "The same on CIFAR-10 and ImageNet100",
            "CPCC 0.992 against 0.573, and 0.841 against 0.429",
            "hypstructure",
            f"{GPU}, those sets and nine OOD ones",
        ),
    ]


def sphere_pair() -> list[Claim]:
    def leads(page: str, heading: str, column: str) -> Finding:
        """Shown beside the best baseline, and any other that it does not clearly beat."""
        found = {row["method"]: parsed(row[column]) for row in rows(page, heading)}
        own = found.pop("sphere_pair")
        best = max(found, key=lambda name: found[name].value)
        shown = {
            name: rival
            for name, rival in found.items()
            if name == best or not beats(page, own, {name: rival}).holds
        }
        return beats(page, own, shown)

    def count_on(data: str, title: str) -> Claim:
        found = cell("sphere_pair", "The number of clusters", data, "found")
        finding = Finding(found, set(found.split(", ")) == {"10"}, "sphere_pair")
        claim = f"Finds K = 10 on {title} (at all 5 seeds)"
        return measured(claim, "A knee, read by eye", "A small MLP, and our rule", finding)

    on_digits = partial(
        leads, "sphere_pair_baselines", "Digits, mean ± standard deviation over 3 seeds"
    )
    by_dim = [
        figure("sphere_pair_baselines", "Sensitivity", f"model.embedding_dim={dim}", "digits")
        for dim in (20, 64, 512)
    ]
    values = [found.value for found in by_dim]
    ideal, least, greatest = (
        figure("sphere_pair_cifar100", "The simplex", "digits", column)
        for column in ("a simplex's", "least", "greatest")
    )
    digits = "A small MLP on digits"
    return [
        measured(
            "The best ACC of seven methods",
            "62.6% against 54.5% (VanillaDCC), on CIFAR-100-20 with 10,000 pairs",
            "A small MLP on our CIFAR-100 features, with 10,000 pairs",
            leads("sphere_pair_cifar100", "", "cluster_accuracy"),
        ),
        measured(
            "The best with few pairs",
            "48.2% against 46.2% (CIDEC), with 1,000",
            f"{digits}, with 1,000",
            on_digits("1k"),
        ),
        measured(
            "The best with imbalanced pairs",
            "10,000 pairs grown to 100,000",
            f"{digits}, grown likewise",
            on_digits("10k, imbalanced"),
        ),
        count_on("mnist", "MNIST"),
        count_on("fashion_mnist", "Fashion-MNIST"),
        measured(
            "Any D from K up will do (within 2 points)",
            "Stable up to D = 1,000",
            f"{digits}, at D = 20, 64 and 512",
            Finding(
                ", ".join(map(str, by_dim)), max(values) - min(values) <= 2, "sphere_pair_baselines"
            ),
        ),
        measured(
            "At the bound on ω, clusters form a regular simplex (within 5°)",
            f"A theorem: all angles are {ideal.value:.1f}° at K = 10",
            digits,
            Finding(
                f"From {least} to {greatest}",
                max(ideal.value - least.value, greatest.value - ideal.value) <= 5,
                "sphere_pair_cifar100",
            ),
        ),
        not_run(
            "The same with the large autoencoder, and on Reuters, RCV1-10, STL-10 and ImageNet-10",
            "Further tables",
            "sphere_pair",
            f"{GPU} and those sets' features",
        ),
    ]


def hac_ood() -> list[Claim]:
    own, *others = (
        figure("ood", "On trained features", "supcon", name) for name in ("hac", "knn", "ssd")
    )
    on_densenet, of_knn = (figure("ood", "cifar100_densenet", n, "AUROC") for n in ("hac", "knn"))
    stored = "50,000 x 512 CIFAR-100 features at k = 60, on two CPU cores"
    ratio = figure("speed", "", ("Scoring with hac(k=60)", "50,000 stored points"), "times as fast")
    fit = figure("speed", "hac_fit", ("ours", "50,000"), "ms")
    return [
        measured(
            "The best AUROC on CIFAR-100, with SupCon",
            "State of the art; we lack the number",
            FEATURES,
            beats("ood", own, dict(zip(("knn", "ssd"), others, strict=True))),
        ),
        measured(
            "Competitive with cross-entropy (not behind `knn`)",
            "We lack the number",
            "A DenseNet-101 that was trained on CIFAR-100",
            Finding(
                against(on_densenet, {"knn": of_knn}), on_densenet.value >= of_knn.value, "ood"
            ),
        ),
        measured(
            "Scores faster than KNN+ (2.1 times, or more)",
            "1.0 ms an example against 2.1, with ResNet-18",
            stored,
            Finding(f"{ratio} times as fast as faiss", ratio.value >= 2.1, "speed"),
        ),
        measured(
            "Is quick to build (17 s, or less)",
            "17 s, with ResNet-18",
            stored,
            Finding(f"{fit} ms", fit.value <= 17_000, "speed"),
        ),
        not_run(
            "The same on ResNets trained for CIFAR-10 and CIFAR-100",
            "Its main tables",
            "hac_ood",
            f"{GPU} and five OOD sets",
        ),
    ]


PAPERS = {
    "DistArc": distarc,
    "Virtual Softmax": virtual_softmax,
    "HypStructure": hypstructure,
    "SpherePair": sphere_pair,
    "HAC_k-OOD": hac_ood,
}
