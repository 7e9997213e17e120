"""The speed benchmark's table and chart."""

import json
import statistics

import matplotlib.figure


def _rate(figures):
    return figures["rows"] / statistics.median(figures["seconds"])


def markdown(head, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, ["---"] * len(head), *rows])


def _lead(ours, theirs):
    """The ratio of the medians, and the range of each round's own ratio."""
    rounds = [their / our for our, their in zip(ours["seconds"], theirs["seconds"], strict=True)]
    return f"{_rate(ours) / _rate(theirs):.2f}× ({min(rounds):.2f}–{max(rounds):.2f})"


def table(results):
    rows = []
    for workload, race in results["workloads"].items():
        ours, least = race["headrace"], results["least_tokens"].get(workload)
        for name, theirs in race.items():
            if name == "headrace":
                continue
            agreement = ours["agreement"] if name == "expert" else theirs["agreement"]
            tokens = [f"{each['computed_tokens'] / least:.2f}" for each in (ours, theirs) if least]
            rates = [f"{_rate(each):,.4g}" for each in (ours, theirs)]
            same = "" if agreement is None else f"{agreement:.4f}"
            rows.append([f"{workload} ({ours['rows']:,})", name, *rates, _lead(ours, theirs), ", ".join(tokens), same])
    head = ["Workload (rows)", "Contender", "Our rows/s", "Theirs", "Headrace is", "Tokens over the least", "Agreement"]
    return markdown(head, rows)


def profiles(results):
    head = ["Workload", "Seconds: before the first row", "Running", "After the last"]
    head += ["CPU seconds: vLLM's core", "Worker", "All else"]
    rows = [[name, *(f"{figure:.2f}" for figure in each.values())] for name, each in results["profiles"].items()]
    return markdown(head, rows)


def chart(results, path):
    bars = [
        (f"{workload}: {name}", _rate(race["headrace"]) / _rate(figures))
        for workload, race in results["workloads"].items()
        for name, figures in race.items()
        if name != "headrace"
    ]
    figure = matplotlib.figure.Figure(figsize=(8, 1 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    labels, ratios = zip(*bars, strict=True)
    drawn = axes.barh(labels, ratios, color=["#0b7285" if ratio >= 1 else "#d9480f" for ratio in ratios])
    axes.bar_label(drawn, fmt="%.2f×", padding=3)
    axes.axvline(1, color="#444", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.12, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"Headrace's rows/s over the contender's\n{results['machine']}")
    figure.savefig(path, dpi=100)


def save(results, folder):
    (folder / "speed.json").write_text(json.dumps(results, indent=1))
    chart(results, folder / "speed.png")
    rest = {key: value for key, value in results.items() if key not in ("workloads", "profiles")}
    return f"{table(results)}\n\n{profiles(results)}\n\n{json.dumps(rest)}"
