import pytest

from abstraction.verifying import noise_boxes


@pytest.fixture(autouse=True)
def reduce_enclosure_budget(monkeypatch):
    """Fewer noise boxes than by default are as sound, and make the tests quicker."""
    monkeypatch.setattr(noise_boxes, "ENCLOSURE_BUDGET", 2**17)
    monkeypatch.setattr(noise_boxes, "START_BOX_COUNTS", (2**8, 2**14))
