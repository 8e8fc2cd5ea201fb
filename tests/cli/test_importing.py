import gc
import sys

import pytest

from caml.cli.importing import freeze_imports


@pytest.fixture(autouse=True)
def unloaded_lightning(monkeypatch):
    monkeypatch.delitem(sys.modules, "pytorch_lightning")


def is_tracked(instance):
    return any(tracked is instance for tracked in gc.get_objects())


def test_only_objects_of_the_first_import_are_frozen():
    with freeze_imports():
        imported = []
        sys.modules["pytorch_lightning"] = imported
    with freeze_imports():
        of_a_later_job = []
    assert gc.isenabled() and is_tracked(of_a_later_job) and not is_tracked(imported)


def test_a_failed_import_leaves_the_collector_running():
    with pytest.raises(ImportError), freeze_imports():
        raise ImportError
    assert gc.isenabled()
