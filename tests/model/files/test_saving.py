import errno
import signal
import subprocess
import sys

import pytest

from lumenboost._model import files
from lumenboost.core import XGBoostError
from tests.support.model_files import model_of, stored, stump

# Past the size limit a write fails, as on a full disk; or, unless the signal is ignored, it kills.
SAVE_WITH_LITTLE_ROOM = """
import resource, signal, sys
from lumenboost._model import files

model = files.from_bytes(sys.stdin.buffer.read())
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
try:
    files.save(model, sys.argv[1])
except OSError as error:
    sys.exit(error.errno)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file size limit")
@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"])
def test_a_full_disk_or_a_kill_leaves_the_previous_file_whole(tmp_path, handler):
    path = tmp_path / "model.ubj"
    path.write_bytes(stored("regression.ubj"))
    command = [sys.executable, "-B", "-c", SAVE_WITH_LITTLE_ROOM, path, handler]
    done = subprocess.run(command, input=stored("forest.ubj"), timeout=120, check=False)
    assert done.returncode == (errno.EFBIG if handler == "SIG_IGN" else -signal.SIGXFSZ)
    assert path.read_bytes() == stored("regression.ubj")
    if handler == "SIG_IGN":
        assert list(tmp_path.iterdir()) == [path]


def test_the_suffix_chooses_how_to_save_and_the_content_how_to_load(tmp_path):
    model = model_of(stump())
    files.save(model, tmp_path / "model.JSON")
    with pytest.warns(UserWarning, match="as UBJSON"):
        files.save(model, tmp_path / "model.bin")
    assert (tmp_path / "model.JSON").read_bytes() == files.to_bytes(model, "json")
    assert (tmp_path / "model.bin").read_bytes() == files.to_bytes(model, "ubj")
    (tmp_path / "marked.ubj").write_bytes(b"\xef\xbb\xbf\n" + files.to_bytes(model, "json"))
    assert files.to_bytes(files.load(tmp_path / "marked.ubj")) == files.to_bytes(model)


def test_a_bad_path_or_format_is_named(tmp_path):
    with pytest.raises(XGBoostError, match=r"absent\.json"):
        files.load(tmp_path / "absent.json")
    with pytest.raises(XGBoostError, match="nowhere"):
        files.save(model_of(), tmp_path / "nowhere" / "model.json")
    with pytest.raises(XGBoostError, match="raw_format"):
        files.to_bytes(model_of(), "deprecated")
