"""`tensorhop compare`: what a change did."""

import argparse

from tensorhop.cli.public import NO_TRAFFIC, CommandError, tell
from tensorhop_app.cli import arguments, markdown, text
from tensorhop_app.cli.inputs import open_input
from tensorhop_app.views.compare import compare
from tensorhop_app.views.compare.side import Side
from tensorhop_app.views.window import lacks_findings


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("before", metavar="BEFORE", help="a recording, or a service's URL")
    add("after", metavar="AFTER", help="the same, after the change")
    arguments.add_window(parser)
    for side in ("before", "after"):
        add(f"--{side}-source", metavar="NAME", help=f"the server or recording of the service {side.upper()}")
        ended = f"the --window of {side.upper()} ended S seconds ago"
        add(f"--{side}-ago", type=arguments.past_seconds, metavar="S", help=ended)
    arguments.add_formats(parser)


def execute(options: argparse.Namespace) -> int:
    if (options.before_ago or options.after_ago) and not options.window:
        raise CommandError("--before-ago and --after-ago move a window; give its length with --window.")
    before = open_input(options.before, options.before_source, options.window, options.before_ago or 0.0)
    after = open_input(options.after, options.after_source, options.window, options.after_ago or 0.0)
    summaries = [side.summary() for side in (before, after)]
    idle = [side.name for side, summary in zip((before, after), summaries, strict=True) if not Side(summary).entries]
    if idle:
        tell(f"There is no traffic in {' or '.join(idle)}, so there is nothing to compare.")
        if options.json:
            arguments.print_json({"without_traffic": idle})
        return NO_TRAFFIC
    old, new = before.findings(), after.findings()
    comparison = compare(summaries[0], summaries[1], old.findings, new.findings, lacks_findings(new.shed))
    if options.json:
        arguments.print_json(comparison)
    else:
        (markdown if options.markdown else text).print_comparison(comparison)
    return 0
