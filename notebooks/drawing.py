"""Draws a compiled graph with matplotlib, since LangGraph's own PNG comes from a web service."""

import matplotlib.pyplot as plt
from matplotlib.patches import FancyArrowPatch

plt.rcParams.update(
    {
        "figure.constrained_layout.use": True,
        "figure.dpi": 90,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
)


def in_order(graph):
    """Each node before those that it leads to, loops aside."""
    seen, finished = {"__end__"}, ["__end__"]

    def visit(name):
        seen.add(name)
        targets = {edge.target for edge in graph.edges if edge.source == name}
        for target in graph.nodes:
            if target in targets and target not in seen:
                visit(target)
        finished.append(name)

    visit("__start__")
    return finished[::-1]


def draw(compiled):
    """The nodes in a row. Skips arch above it, loops go below, and choices are dashed."""
    graph = compiled.get_graph()
    names = in_order(graph)
    spans = [names.index(edge.target) - names.index(edge.source) for edge in graph.edges]
    top, bottom = (0.3 + 0.11 * max(0, reach) for reach in (max(spans), -min(spans)))
    _, axes = plt.subplots(figsize=(1.2 * len(names), 1.2 * (top + bottom)))
    axes.set(xlim=(-0.5, len(names) - 0.5), ylim=(-bottom, top))
    axes.axis("off")
    boxes = {}
    for place, name in enumerate(names):
        colour = "0.93" if name.startswith("__") else "#dbe9f6"
        box = {"boxstyle": "round,pad=0.45", "facecolor": colour, "edgecolor": "0.4"}
        label = axes.text(place, 0, name.strip("_"), ha="center", va="center", size=9, bbox=box)
        boxes[name] = label.get_bbox_patch()
    for edge, span in zip(graph.edges, spans, strict=True):
        start, lift = names.index(edge.source), 0 if span == 1 else 0.12 if span > 0 else -0.12
        arrow = FancyArrowPatch(
            (start, lift),
            (start + span, lift),
            patchA=boxes[edge.source],
            patchB=boxes[edge.target],
            connectionstyle=f"arc3,rad={0 if span == 1 else -0.22}",
            linestyle="--" if edge.conditional else "-",
            arrowstyle="-|>",
            mutation_scale=11,
            color="0.3",
            zorder=4,
        )
        axes.add_artist(arrow)
    plt.show()
