"""pandas, Polars, DuckDB and `datasets`, in an environment of their own.

Beside Headrace, pyarrow would import pandas and behave as it does not on a user's server.
"""

import subprocess
import sys
import sysconfig
import textwrap

from uv import find_uv_bin

from headrace.local.home import home
from headrace.local.install import programs
from tests.support.cluster import API_KEY, ROOT, outside_env

_PACKAGES = ("pandas==3.1.2", "polars==2.2.0", "duckdb==2.0.1", "datasets==5.2.0", "pillow", "openpyxl", "xlsxwriter")


def _python():
    prefix = home() / "test-data-tools"
    python = prefix / "bin/python"
    with programs.installing(prefix, _PACKAGES) as needed:
        if needed:
            uv = (find_uv_bin(), "--quiet")
            subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, prefix], check=True)
            install = ("pip", "install", "--compile-bytecode", "--python", python)
            subprocess.run([*uv, *install, "--constraint", ROOT / "constraints.txt", *_PACKAGES], check=True)
    return python


def with_tools(folder, code, **variables):
    """Run Python code in a folder, and return what it prints."""
    env = outside_env() | {"HF_HOME": str(folder / ".cache"), "HF_HUB_OFFLINE": "1"} | variables
    command = [_python(), "-c", textwrap.dedent(code)]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def with_client(folder, code, cluster=None, **variables):
    """The same, where Headrace and what it depends on can be imported too. `Client()` reaches the cluster."""
    site = folder / ".site"
    site.mkdir(exist_ok=True)
    # This checkout's packages come after the tools' own. The engine's Python, which inherits this, gets none.
    (site / "sitecustomize.py").write_text(
        "import site, sys\n"
        f"if sys.prefix == {str(_python().parents[1])!r}:\n"
        f"    site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    )
    ours = {"PYTHONPATH": f"{site}:{ROOT}", "XDG_STATE_HOME": str(folder / ".state")}
    if cluster:
        ours |= {"HEADRACE_URL": cluster.url, "HEADRACE_API_KEY": API_KEY}
    return with_tools(folder, code, **ours | variables)
