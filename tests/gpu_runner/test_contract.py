"""The engine contract, on the model runner that GPU users get.

Shortcuts that are broken on purpose try only our own code, so they run on the CPU engine alone.
"""

# ruff: noqa: F403 - The order of these is the order of the tests.
from tests.engine.test_confidence import *
from tests.engine.test_contract import *
from tests.engine.test_extraction import *
from tests.engine.test_messages import *
from tests.engine.test_owners import *
from tests.engine.test_quick_ways import *
