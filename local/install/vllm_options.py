"""Refuses options that the installed vLLM lacks. Its source is read, since importing it takes many seconds.

vLLM's own parser still checks every option, and its value, when a model loads.
"""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from headrace.base.errors import Misconfigured
from headrace.local.install.builds import build_of, import_path, is_supported
from headrace.local.install.engine import engine_python

_FLAG = re.compile(r'"--([a-z][\w-]*)"')
# The server's own options are the fields of dataclasses.
_FIELD = re.compile(r"^    ([a-z]\w*): ", re.MULTILINE)


def check_names(names: Collection[str], place: str) -> None:
    python = engine_python() if names else None
    known = _installed_options(python) if python else None
    if known:
        refuse_unknown(names, known, place)


def refuse_unknown(names: Iterable[str], known: Collection[str], place: str) -> None:
    for name in names:
        option = name.partition(".")[0]
        if any(spelling in known for spelling in _spellings(option)):
            continue
        near = get_close_matches(option, known, 1) or sorted(each for each in known if option in each)
        hint = f"Did you mean {near[0]}?" if near else "`vllm serve --help=all` lists its options."
        raise Misconfigured(f"{place}: vLLM has no option {option!r}. {hint}")


def _spellings(option: str) -> list[str]:
    """vLLM also takes a switch with `no_` in front, or with `enable_` and `disable_` exchanged."""
    switch = re.sub("^(no_)?(enable_|disable_)?", "", option)
    if option.endswith((f"enable_{switch}", f"disable_{switch}")):
        return [option, f"enable_{switch}", f"disable_{switch}"]
    return [option, switch]


def options_in(package: Path) -> frozenset[str] | None:
    """The options of the vLLM in this folder. None for a version that keeps them in other files."""
    engine = "".join(path.read_text() for path in package.glob("engine/arg_utils.py"))
    server = "".join(path.read_text() for path in package.glob("entrypoints/*/cli_args.py"))
    names = {flag.replace("-", "_") for flag in _FLAG.findall(engine + server)} | set(_FIELD.findall(server))
    return frozenset(names) if {"max_model_len", "chat_template"} <= names else None


@cache
def _installed_options(python: Path) -> frozenset[str] | None:
    path, build = import_path(python), build_of(python)
    # Another version may declare options in a way that is not read here.
    if build is None or not is_supported(build.version):
        return None
    # A plugin for other hardware may add options of its own.
    if any(package.entry_points.select(group="vllm.platform_plugins") for package in distributions(path=path)):
        return None
    packages = (Path(folder, "vllm") for folder in path)
    package = next((each for each in packages if each.is_dir()), None)
    return options_in(package) if package else None
