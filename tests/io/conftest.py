import pytest

import markovdce as md


@pytest.fixture
def load_text(tmp_path):
    """Return a function that writes `content` to the file `name` and loads it."""

    def load_text(name, content, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return md.load(path, **options)

    return load_text
