"""`poultrydata thermal`: a group of four commands."""

import typer

from poultrydata.cli.thermal import align, calibrate, measure, pair

thermal = typer.Typer(
    no_args_is_help=True,
    help="Map boxes between RGB and thermal images, and read temperatures.\n\n"
    "Example: `poultrydata thermal calibrate rgb tir --out rig.yaml`",
)
for command in (pair.pair, calibrate.calibrate, align.align, measure.measure):
    thermal.command()(command)
