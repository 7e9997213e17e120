"""The speed benchmark's table and chart."""

import json
import statistics

import matplotlib.figure


def _rate(figures):
    return figures["rows"] / statistics.median(figures["seconds"])


def table(results):
    lines = [
        "| Workload (rows) | Contender | Rows/s, median (range) | Headrace is | Prompt tokens computed | Agreement |",
        "|---|---|---|---|---|---|",
    ]
    for workload, race in results["workloads"].items():
        reference = "expert" if "expert" in race else "headrace"
        for name, figures in race.items():
            low, high = (figures["rows"] / pick(figures["seconds"]) for pick in (max, min))
            cells = [
                f"{workload} ({figures['rows']:,})" if name == "headrace" else "",
                name,
                f"{_rate(figures):.4g} ({low:.4g}–{high:.4g})",
                "" if name == "headrace" else f"{_rate(race['headrace']) / _rate(figures):.2f}×",
                f"{figures['computed_tokens']:,}" if figures["computed_tokens"] else "",
                "" if name == reference or figures["agreement"] is None else f"{figures['agreement']:.4f}",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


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
    rest = {key: value for key, value in results.items() if key != "workloads"}
    return f"{table(results)}\n\n{json.dumps(rest)}"
