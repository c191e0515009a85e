"""Draws the README's picture from three of the demo's plots."""

from PIL import Image
from reporting import ROOT

from hyperspace_jax.workflows.demo import run_demo

PLOTS = ("distarc/plots/embeddings", "hypstructure/plots/poincare_disk", "sphere_pair/plots/tsne")
HEIGHT = 520

if __name__ == "__main__":
    run_demo(ROOT / "runs" / "demo")
    panels = [Image.open(ROOT / "runs" / "demo" / f"{name}.png") for name in PLOTS]
    panels = [panel.resize((panel.width * HEIGHT // panel.height, HEIGHT)) for panel in panels]
    picture, left = Image.new("RGB", (sum(panel.width for panel in panels), HEIGHT)), 0
    for panel in panels:
        picture.paste(panel, (left, 0))
        left += panel.width
    picture.save(ROOT / "docs" / "picture.png", optimize=True)
