import pytest

pytest.register_assert_rewrite("fault_rig")
