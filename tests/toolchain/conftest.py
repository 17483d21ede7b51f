import pytest

pytest.register_assert_rewrite("tools")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Each test starts in an empty folder outside the checkout."""
    monkeypatch.chdir(tmp_path)
