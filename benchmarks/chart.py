"""Draw the README's chart from the last dense grid in docs/benchmark.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).parent.parent / "docs"

page = (DOCS / "benchmark.md").read_text("utf-8")
version, table = re.findall(r"\| JAX ([\d.]+): (.*?)\n\n", page, re.DOTALL)[-1]
header, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
ratios = np.array([re.findall(r"\(([\d.]+)\)", " ".join(row)) for row in rows], float)
places = np.arange(len(rows))

figure, axes = plt.subplots(1, 4, figsize=(10, 3.2), sharex=True, sharey=True, layout="constrained")
for ax, operation, own in zip(axes, header[1:], ratios.T, strict=True):
    bars = ax.barh(places, own - 1, left=1, color=np.where(own >= 2, "#2a7ab9", "#a6c8e4"))
    ax.bar_label(bars, [f"{ratio:.1f}" for ratio in own], padding=2, fontsize=8)
    ax.axvline(1, color="0.2", linewidth=0.8)
    ax.set(title=operation, xscale="log", xlim=(0.42, 2.5 * ratios.max()))
    ax.set_xticks([1, 2, 5, 20], ["1", "2", "5", "20"])
    ax.minorticks_off()
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.tick_params(left=False)
axes[0].set_yticks(places, [row[0] for row in rows])
axes[0].set(ylabel="sequences, steps, states", ylim=(len(rows) - 0.5, -0.5))
figure.supxlabel(
    f"the fastest peer's time over jaxhmm's (two CPU cores, JAX {version})", fontsize=10
)
figure.savefig(DOCS / "images" / "speed.png", dpi=130)
