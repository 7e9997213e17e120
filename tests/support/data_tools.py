"""pandas, Polars, DuckDB and `datasets`, in an environment of their own.

Beside Headrace, pyarrow would import pandas and behave as it does not on a user's server.
"""

import subprocess
import sys
import textwrap

from uv import find_uv_bin

from headrace.local import programs
from headrace.local.home import home
from tests.support.cluster import ROOT, outside_env

_PACKAGES = ("pandas==3.1.2", "polars==2.2.0", "duckdb==2.0.1", "datasets==5.2.0", "pillow", "openpyxl", "xlsxwriter")


def with_tools(folder, code):
    """Run Python code in a folder, and return what it prints."""
    prefix = home() / "test-data-tools"
    python = prefix / "bin/python"
    with programs.installing(prefix, _PACKAGES) as needed:
        if needed:
            uv = (find_uv_bin(), "--quiet")
            subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, prefix], check=True)
            install = ("pip", "install", "--compile-bytecode", "--python", python)
            subprocess.run([*uv, *install, "--constraint", ROOT / "constraints.txt", *_PACKAGES], check=True)
    env = outside_env() | {"HF_HOME": str(folder / ".cache"), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([python, "-c", textwrap.dedent(code)], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
