import shutil
import subprocess

import pytest

from tests.support.cluster import PACKAGES, ROOT


@pytest.fixture(scope="package")
def repository(tmp_path_factory):
    """A git repository of what the two distributions are built from. A build leaves files beside its source."""
    folder = tmp_path_factory.mktemp("repository")
    for package in PACKAGES:
        leftovers = shutil.ignore_patterns("__pycache__", "build", "dist", "*.egg-info")
        shutil.copytree(ROOT / package, folder / package, ignore=leftovers)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "Everything"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True, capture_output=True)
    return folder
