"""The page of commands and options, from the argument parser."""

import argparse

from docs.generate_reference import markdown
from speechbrain_ser.cli.dispatch import COMMANDS, build_parser

INTRODUCTION = """
The command is `speechbrain-ser`, and `python train.py` is the same as `speechbrain-ser train`. Options cannot be
abbreviated. The exit status is 0 on success, 1 if the input is invalid or a part of the work failed, 2 for a usage
error, and 130 after Ctrl-C or SIGTERM.
"""
OVERRIDES_NOTE = "This command also takes [YAML keys](configuration.md) as `--key value`."


def get_command_parsers() -> dict[str, argparse.ArgumentParser]:
    """Return the parser of each command, by its name."""
    # argparse has no public interface to the arguments of a parser.
    (subparsers,) = [action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction)]
    return dict(subparsers.choices)


def list_arguments(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    """Return the arguments of `parser` except `--help`: positional ones, required options, then other options."""
    actions = [action for action in parser._actions if action.dest != "help"]
    return sorted(actions, key=lambda action: (bool(action.option_strings), not action.required))


def _format_value(action: argparse.Action) -> str:
    """Return the placeholder of one value of `action`."""
    if action.metavar:
        return str(action.metavar)
    if action.choices:
        return "{" + ",".join(map(str, action.choices)) + "}"
    return action.dest.upper()


def _format_argument(action: argparse.Action) -> str:
    """Return `action` as it is written on a command line, such as `--labels LABEL...`."""
    words = list(action.option_strings)
    if action.nargs in ("+", "*"):
        words.append(f"{_format_value(action)}...")
    elif action.nargs != 0:
        words.append(_format_value(action))
    return " ".join(words)


def _format_help(action: argparse.Action) -> str:
    """Return the help text of `action`, with its default value if the text omits it."""
    help_text = (action.help or "") % vars(action)
    if action.default and "default" not in help_text:
        help_text += f" (default: {action.default})"
    return help_text


def _format_synopsis(name: str, actions: list[argparse.Action]) -> str:
    words = ["speechbrain-ser", name]
    for action in actions:
        if action.required:
            words.append(_format_argument(action))
        elif not action.option_strings:
            words.append(f"[{_format_argument(action)}]")
    if any(action.option_strings and not action.required for action in actions):
        words.append("[OPTION...]")
    if COMMANDS[name].TAKES_OVERRIDES:
        words.append("[--KEY VALUE...]")
    return markdown.format_code_block(" ".join(words), "text")


def _format_command(name: str, parser: argparse.ArgumentParser) -> list[str]:
    actions = list_arguments(parser)
    rows = [[f"`{_format_argument(action)}`", _format_help(action)] for action in actions]
    blocks = [
        f"## {name}",
        markdown.format_sentence(COMMANDS[name].SUMMARY),
        _format_synopsis(name, actions),
        markdown.format_table(["Argument", "Meaning"], rows),
    ]
    if COMMANDS[name].TAKES_OVERRIDES:
        blocks.append(OVERRIDES_NOTE)
    return blocks


def render_page() -> list[str]:
    """Return the blocks of cli.md."""
    rows = [[f"[`{name}`](#{name})", markdown.format_sentence(command.SUMMARY)] for name, command in COMMANDS.items()]
    blocks = ["# Commands", *markdown.format_paragraphs(INTRODUCTION)]
    blocks.append(markdown.format_table(["Command", "Purpose"], rows))
    for name, parser in get_command_parsers().items():
        blocks += _format_command(name, parser)
    return blocks
