"""Saving and loading."""

import errno
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
import safetensors.numpy

import fastmlp as fm
from fastmlp._core.platform.cpu import instruction_sets
from support import assert_close, examples, network

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.fixture
def net():
    net = network([3, 70, 5, 2], ["gelu", "tanh"], "softmax", "float32")
    net.fit(*examples(net, 20), epochs=2)
    return net


@pytest.fixture
def path(net, tmp_path):
    net.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_a_loaded_network_is_the_same(net, path):
    loaded = fm.load(path)
    assert repr(loaded) == repr(net)
    np.testing.assert_equal(loaded.__getstate__(), net.__getstate__())


def test_other_programs_can_read_the_weights(net, path):
    np.testing.assert_array_equal(safetensors.numpy.load_file(path)["weights.1"], net.weights[1])


def test_the_training_state_can_be_left_out(net, path):
    whole = path.stat().st_size
    net.save(str(path), training_state=False)
    assert path.stat().st_size < whole / 2
    np.testing.assert_array_equal(fm.load(path).get_parameters(), net.get_parameters())


def test_a_version_1_file_opens_and_resumes():
    net = fm.load(Path(__file__).parent / "data" / "mlp-v1.safetensors")
    X, y = [[1, 2], [3, 4], [5, 6]], [1, 2, 3]
    np.testing.assert_allclose(net(X), [[2.26], [3.38], [4.50]], rtol=1e-14)
    # It was saved after one step at a rate of zero, which leaves moments but moves nothing.
    fresh = fm.MLP.from_weights(net.weights, net.biases)
    fresh.step(X, [0, 9, 0], optimizer=fm.Adam(0))
    for model in (net, fresh):
        model.step(X, y)
    assert_close(net.get_parameters(), fresh.get_parameters(), "float64")


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("library", [pickle, joblib])
def test_pickles_resume_on_any_instruction_set(net, isa, library, use_isa, tmp_path):
    with (tmp_path / "net").open("wb") as file:
        library.dump(net, file)
    use_isa(isa)
    with (tmp_path / "net").open("rb") as file:
        moved = library.load(file)
    assert isa in type(moved.state.engine).__module__
    for model in (net, moved):
        model.fit(*examples(net, 20), epochs=1, batch_size=8, dropout=0.1)
    assert_close(moved.get_parameters(), net.get_parameters(), "float32")


def test_foreign_files_are_refused(path):
    foreign = {
        "not a safetensors file": pickle.dumps([1, 2, 3]),
        "truncated": path.read_bytes()[:-5],
        "not a fastmlp model": safetensors.numpy.save({"x": np.ones(2)}),
        "upgrade fastmlp": path.read_bytes().replace(b'version":"2"', b'version":"3"'),
        "checksum": path.read_bytes().replace(b"gelu", b"relu"),
    }
    for message, content in foreign.items():
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"cannot load .*{message}"):
            fm.load(path)
    with pytest.raises(FileNotFoundError):
        fm.load(path.with_name("missing"))


def test_a_full_disk_leaves_the_previous_file(net, path, monkeypatch):
    def write_half(self, data):
        with self.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(OSError, match="No space"):
        network([2, 2]).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@posix_only
def test_a_kill_while_writing_leaves_the_previous_file(path):
    # The system kills a process that writes past its limit on file size.
    code = """if True:
        import resource, signal, sys, fastmlp
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        fastmlp.MLP([500, 500]).save(sys.argv[1])
    """
    before = path.read_bytes()
    assert subprocess.run([sys.executable, "-B", "-c", code, path]).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == before


@posix_only
def test_saving_keeps_links_and_permissions(net, path):
    ordinary = path.with_name("ordinary")
    ordinary.touch()
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    link = path.with_name("link")
    link.symlink_to(path)
    net.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
