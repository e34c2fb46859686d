"""The ``dabounds`` command. Exit status: 0 done, 1 a claim or a run failed, 2 bad input."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

import typer

from dabounds.cli.audit_command import audit
from dabounds.cli.messages import message_of
from dabounds.cli.pick_command import pick
from dabounds.cli.sweep_command import sweep
from dabounds.cli.verify_command import verify

app = typer.Typer(
    help="True bounds on a model's error under domain shift.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(audit)
app.command()(pick)
app.command()(sweep)
app.command()(verify)


def _collect_garbage_less_often() -> None:
    """Importing torch and scikit-learn makes many lasting objects, which each collection would search again."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def main(arguments: Sequence[str] | None = None) -> None:
    _collect_garbage_less_often()
    for stream in (sys.stdout, sys.stderr):
        # The output holds "λ", which the default encoding of a Windows pipe lacks.
        stream.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        app(args=arguments, prog_name="dabounds")
    except (ValueError, OSError) as error:
        command = (sys.argv[1:] if arguments is None else arguments)[0]
        print("error:", message_of(error, has_flags=command != "sweep"), file=sys.stderr)
        sys.exit(2)


def run() -> None:
    """The program itself. An audit is brief and runs no code of the user's, so it need not free its objects."""
    if sys.argv[1:2] != ["audit"]:
        return main()
    gc.disable()
    # This handler runs last. Taking torch and Numba apart after it would take longer than a small audit's report.
    statuses: list[int] = []
    atexit.register(lambda: os._exit(statuses[0]) if statuses else None)
    try:
        main()
    except SystemExit as stop:
        sys.stdout.flush()
        statuses.append(int(stop.code or 0))
        raise
