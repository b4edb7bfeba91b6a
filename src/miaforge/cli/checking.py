"""miaforge check and report"""

import json
from typing import Annotated, Any

import typer

import miaforge
from miaforge.cli.deriving import AsJson, command_for
from miaforge.cli.printing import print_checks, print_next_for_rows

Strict = Annotated[
    bool, typer.Option("--strict", help="Exit with status 1 unless every subset is clean.")
]


@command_for(lambda: miaforge.check)
def check(as_json: AsJson = False, strict: Strict = False, **options: Any) -> None:
    """Can the classes be told apart without a model?"""
    checks = miaforge.check(**options)
    if as_json:
        listed = [{"subset": name, **result.as_dict()} for name, result in checks.items()]
        print(json.dumps(listed, indent=1))
    else:
        print_checks(checks)
        verdicts = [result.verdict for result in checks.values()]
        is_by_fluency = any(result.separating == ["fluency"] for result in checks.values())
        print_next_for_rows(options, verdicts, is_by_fluency)
    if strict and any(result.verdict != "clean" for result in checks.values()):
        raise typer.Exit(1)


@command_for(lambda: miaforge.report)
def report(**options: Any) -> None:
    """Write one self-contained page that says what the results support."""
    print(f"Wrote {miaforge.report(**options)}")
    if options["export"] is not None:
        print(f"Wrote {options['export']}")
    print("Next: open the page in a browser, or print it to PDF from there.")
