"""What `diagnose` returns: a table for the terminal or a notebook, and a picture."""

import html
import io
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpcore.diagnosis.faults import Finding
from mlpcore.diagnosis.trace import Reading
from mlpcore.extras import figure

HEADINGS = ("layer", "kind", "width", "signal", "gradient", "dead", "saturated")


@dataclass(frozen=True, repr=False)
class Diagnosis:
    layers: list[Reading]
    findings: list[Finding]
    notes: list[str]
    """Remarks on what is not a fault."""

    @property
    def healthy(self) -> bool:
        return not self.findings

    def __rich__(self) -> Any:
        from rich import box
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text  # unlike a plain string, never read as markup

        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for index, heading in enumerate(HEADINGS):
            table.add_column(heading, justify="left" if index < 2 else "right", overflow="fold")
        for cells, faulty in self._rows():
            table.add_row(*map(Text, cells), style="bold red" if faulty else None)
        return Group(table, *(Text("\n" + paragraph) for paragraph in self._paragraphs()))

    def __repr__(self) -> str:
        from rich.console import Console

        text = io.StringIO()
        plain = Console(file=text, width=88, color_system=None, force_jupyter=False)
        plain.print(self)
        # A hyphen suits every encoding that a terminal or a pipe may have.
        return "\n".join(map(str.rstrip, text.getvalue().replace("─", "-").splitlines()))

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Any) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        marked = '<tr style="color: #d33; font-weight: bold">'
        rows = [
            f"{marked if bad else '<tr>'}{tagged('td', cells)}</tr>" for cells, bad in self._rows()
        ]
        table = f"<thead><tr>{tagged('th', HEADINGS)}</tr></thead><tbody>{''.join(rows)}</tbody>"
        return f"<div>{tagged('p', self._paragraphs())}<table>{table}</table></div>"

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A Matplotlib figure of the table's columns, also saved to `path` if one is given."""
        with figure(path, (8, 3.2)) as picture:
            sizes, shares = picture.subplots(1, 2, sharex=True)
            for axes, names in ((sizes, HEADINGS[3:5]), (shares, HEADINGS[5:])):
                for name in names:
                    values = np.array([getattr(layer, name) for layer in self.layers], float)
                    drawn = np.isfinite(values) & ((values > 0) | (axes is shares))
                    axes.plot(np.flatnonzero(drawn), values[drawn], marker=".", label=name)
                axes.set_xlabel("row of the table")
                axes.xaxis.get_major_locator().set_params(integer=True)
                axes.legend()
            sizes.set(ylabel="size", yscale="log")
            shares.set(ylabel="share", ylim=(-0.03, 1.03))
            picture.suptitle(", ".join(each.kind for each in self.findings) or "no faults found")
        return picture

    def _rows(self) -> list[tuple[list[str], bool]]:
        """The cells of each row, and whether a finding points at it."""
        faulty = {finding.position for finding in self.findings}
        return [(_cells(layer), layer.position in faulty) for layer in self.layers]

    def _paragraphs(self) -> list[str]:
        verdicts = [f"{finding.kind.capitalize()}: {finding}" for finding in self.findings]
        return [_printable(text) for text in (*(verdicts or ["No faults found."]), *self.notes)]


def _cells(layer: Reading) -> list[str]:
    sizes = ["" if v is None else f"{v:.3g}" for v in (layer.signal, layer.gradient)]
    shares = ["" if v is None else f"{v:.0%}" for v in (layer.dead, layer.saturated)]
    return [layer.position, _printable(layer.name), str(layer.width), *sizes, *shares]


def _printable(text: str) -> str:
    """A user's function can have any name, but must not steer the terminal with it."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
