"""The engine contract, on the model runner that GPU users get.

Shortcuts that are broken on purpose try only our own code, so they run on the CPU engine alone.
"""

# ruff: noqa: F401, F403 - The order of these is the order of the tests.
from tests.engine.test_contract import *
from tests.engine.test_own_engines import TestAModelWithAnAdapterAndNoToolParser, service
from tests.engine.test_quick_ways import *
from tests.engine.test_vllm_deaths import *
