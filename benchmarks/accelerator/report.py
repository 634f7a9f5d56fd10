"""The results as tables."""

from collections.abc import Iterator
from typing import Any

from train.markdown import escaped, table

type Parts = dict[str, dict[str, dict[str, Any]]]


def add_shares_of_peak(parts: Parts) -> None:
    rows = [row for part in parts.values() for row in part.values() if "flops_per_sec" in row]
    peaks = {r["settings"]["precision"]: r for r in rows if r["settings"]["kind"] == "peak"}
    for row in rows:
        if peak := peaks.get(row["settings"]["precision"]):
            row["share_of_peak"] = row["flops_per_sec"] / peak["flops_per_sec"]


def outcome(row: dict[str, Any]) -> str:
    if reason := row.get("skipped", row.get("absent")):
        return f"not run: {reason}"
    if "passed" in row:
        return "passed" if row["passed"] else "FAILED"
    if rate := row.get("steps_per_sec"):
        return f"{rate['median']:,.0f} ({rate['min']:,.0f}-{rate['max']:,.0f}) steps/s"
    return f"{row['flops_per_sec'] / 1e12:.3g} TFLOP/s"


def markdown(results: dict[str, Any]) -> Iterator[str]:
    parts: Parts = results["parts"]
    yield f"{results['devices'][0]}, beside {results['processor']}. {results['seconds']:.0f} s."
    if checks := parts.get("checks"):
        rows = [(name, escaped(outcome(row)), _measured(row)) for name, row in checks.items()]
        yield from ("", *table(("Check", "Result", "Measured"), rows))
    timed = [_timed(*item) for part in parts if part != "checks" for item in parts[part].items()]
    if timed:
        header = "Job", "Speed", "Modelled for an H100", "TFLOP/s", "Share of peak", "Notes"
        yield from ("", *table(header, timed))


def _measured(row: dict[str, Any]) -> str:
    figures = {k: x for k, x in row.items() if k != "passed" and isinstance(x, int | float)}
    return ", ".join(
        f"{name.replace('_', ' ')} {x if isinstance(x, int) else f'{x:.4g}'}"
        for name, x in figures.items()
    )


def _timed(name: str, row: dict[str, Any]) -> list[str]:
    if "flops_per_sec" not in row:
        return [name, escaped(outcome(row))]
    notes = [f"{row['kernels']} kernels"] if "kernels" in row else []
    notes += [f"{row['program_bytes'] / 1e9:.2g} GB"] if "program_bytes" in row else []
    notes += [f"{part} {share:.0%}" for part, share in row.get("time_shares", {}).items()]
    speed = outcome(row) if "steps_per_sec" in row else ""
    share = f"{row['share_of_peak']:.1%}" if "share_of_peak" in row else ""
    model = f"{row['modelled_steps_per_sec']:,.0f}" if "modelled_steps_per_sec" in row else ""
    return [name, speed, model, f"{row['flops_per_sec'] / 1e12:.3g}", share, ", ".join(notes)]
