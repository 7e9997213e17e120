"""The engine contract, on the model runner that GPU users get."""

# ruff: noqa: F403 - The order of these is the order of the tests.
from tests.engine.test_contract import *
from tests.engine.test_own_engines import *
from tests.engine.test_quick_ways import *
from tests.engine.test_vllm_deaths import *
