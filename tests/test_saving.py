import dataclasses
import datetime
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxreg
from jaxreg._core import registry
from jaxreg._core.pytree import pytree, static
from jaxreg.io import archive

SAVED = Path(__file__).parent / "reference" / "saved"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "fit.npz"


def stored(name):
    return jaxreg.load(SAVED / f"{name}-1.npz")["result"]


def assert_identical(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert type(a) is type(b)
        np.testing.assert_array_equal(a, b, strict=True)


def rewrite(file, change):
    with np.load(file) as archive:
        arrays = dict(archive)
    manifest = json.loads(arrays["manifest"].item())
    change(manifest)
    np.savez(file, **arrays | {"manifest": json.dumps(manifest).encode()})


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.npz")), ids=lambda path: path.stem)
def test_files_from_earlier_releases_still_load_and_predict(path, file):
    record = jaxreg.load(path)
    name = path.stem.split("-")[0]
    if name not in ("Custom", "options"):
        assert type(record["result"]) is getattr(jaxreg, name)
    if "predicted" in record:
        np.testing.assert_allclose(record["result"].predict(record["X"]), record["predicted"])
    jaxreg.save(file, record)
    assert_identical(jaxreg.load(file), record)


def test_stored_least_squares_is_the_fit_to_its_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 3))
    y = X[:, 0] + rng.normal(size=20)
    expected = np.linalg.lstsq(np.column_stack([np.ones(20), X]), y)[0]
    np.testing.assert_allclose(stored("LinearFit").params, expected)
    assert stored("BaselineHazard").fit.family.stratum_names == ("a", "b")


def test_containers_batches_and_leaves_of_every_kind(file):
    batch = jax.tree.map(lambda x: jax.device_put(np.stack([x, x])), stored("Path"))
    tree = {
        "batch": batch,
        "by lambda": {0.1: (1, True, None), 2.5: ["é\0", float("inf"), -0.0, 2**70, b"\0"]},
        "file": np.arange(6.0).reshape(2, 3).T,
        "manifest": np.array(["a", "bc"]),
        "a/b": np.float32(1.5),
        "a_b": np.array([1, "x", None], object),
        "../up": jax.device_put(np.array([1.5, np.nan, -3]).astype(jnp.bfloat16)[::2]),
        "empty": [np.zeros((0, 2), bool), (), {}],
        "dates": (datetime.date(2020, 1, 2), np.array(["2020-01-02"], "datetime64[D]")),
    }
    jaxreg.save(file, tree)
    loaded = jaxreg.load(file)
    assert_identical(loaded, tree)
    assert list(loaded) == list(tree)
    jaxreg.save(file, key := jax.random.key(3))
    assert jaxreg.load(file) == key


def test_numpy_alone_reads_the_arrays_and_no_module_is_named(file):
    jaxreg.save(file, fit := stored("LinearFit"))
    with np.load(file, allow_pickle=False) as archive:
        np.testing.assert_array_equal(archive["basis.root"], fit.basis.root)
        manifest = archive["manifest"].item().decode()
    assert json.loads(manifest)["result"]["fields"]["basis"]["type"].endswith("Fit.basis")
    assert "jaxreg." not in manifest


@pytest.mark.parametrize("name", ["CrossValidation", "LinearFit", "GLMFit", "NeighboursCV"])
def test_float64_loads_whole_with_x64_off(name, file):
    exact = jaxreg.load(SAVED / f"{name}-1.npz")
    with jax.enable_x64(False):
        record = jaxreg.load(SAVED / f"{name}-1.npz")
        predicted = np.asarray(record["result"].predict(record["X"]))
        jaxreg.save(file, record)
    assert_identical(record, jax.tree.map(np.asarray, exact))
    assert_identical(jaxreg.load(file), record)
    np.testing.assert_allclose(predicted, exact["predicted"], atol=1e-5)


def test_functions_are_kept_by_name(file):
    family = jaxreg.Custom(lambda eta, y: eta - y, lambda eta: 2 * eta)
    fit = dataclasses.replace(stored("Path"), family=family)
    X = np.ones((4, 3))
    jaxreg.save(file, fit)
    jaxreg.save(file, without := jaxreg.load(file))
    np.testing.assert_array_equal(without.predict(X), fit.predict(X))
    with pytest.raises(TypeError, match=r"custom=\{'inverse_link': \.\.\.\}"):
        without.predict(X, scale="response")
    custom = {"function": family.function, "inverse_link": family.inverse_link}
    assert_identical(jaxreg.load(file, custom=custom), fit)
    with pytest.raises(ValueError, match=r"names \['function', 'inverse_link'\].*\['loss'\]"):
        jaxreg.load(file, custom={"loss": abs})


def test_two_functions_of_one_name_stay_apart(file):
    def make(k):
        def measure():
            return k

        return measure

    first, second = make(1), make(2)
    jaxreg.save(file, [first, second, first])
    assert jaxreg.load(file, custom={"measure": first, "measure_2": second}) == [
        first,
        second,
        first,
    ]


def test_users_classes_keep_their_numbers(file):
    @pytree
    class Path:  # not jaxreg's
        theta: float
        link: str = static()

    class Pair(NamedTuple):
        left: Path
        right: int

    jaxreg.save(file, pair := Pair(Path(np.arange(2.0), "log"), 3))
    left, right = without = jaxreg.load(file)
    assert (left.link, right, without.right) == ("log", 3, 3)
    np.testing.assert_array_equal(jax.tree.map(lambda x: 2 * x, without).left.theta, [0, 2])
    assert jax.tree.map(lambda x: 2 * x, without).left.link == "log"
    with pytest.raises(AttributeError, match="custom="):
        _ = left.loss
    jaxreg.save(file, without)
    assert_identical(jaxreg.load(file, custom={"Pair": Pair, "Path": Path}), pair)


def test_a_new_exported_class_and_a_new_field_with_a_default_need_no_edit(file, monkeypatch):
    @pytree
    class Old:
        value: float

    @pytree
    class New:
        value: float
        extra: int = 7

    monkeypatch.setitem(registry._RECORDS, "Novel", Old)
    jaxreg.save(file, Old(1.5))
    monkeypatch.setitem(registry._RECORDS, "Novel", New)
    assert jaxreg.load(file) == New(1.5, 7)


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda m: m.update(version=3), "is in format 3.*Upgrade"),
        (lambda m: m["result"].update(type="Later"), "holds a Later.*Upgrade"),
        (lambda m: m["result"]["fields"].update(later=1), "'later'.*Upgrade"),
        (lambda m: m["result"]["fields"]["coef"].update(array="gone"), "damaged"),
        # Only classes of results are ever built, whatever else jaxreg exports.
        (lambda m: m["result"].update(type="save"), "holds a save"),
        (lambda m: m["result"].update(type="wave.Wave_read"), "holds a wave.Wave_read"),
    ],
)
def test_newer_files_are_refused(file, change, message):
    jaxreg.save(file, stored("Path"))
    rewrite(file, change)
    modules = set(sys.modules)
    with pytest.raises(ValueError, match=message):
        jaxreg.load(file)
    assert set(sys.modules) == modules


def test_damage_anywhere_is_reported_or_harmless(file):
    jaxreg.save(file, original := {"a": np.arange(5.0), "b": np.arange(12)})
    whole = file.read_bytes()
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1
        file.write_bytes(damaged)
        try:
            assert_identical(jaxreg.load(file), original)
        except ValueError as error:
            assert "fit.npz is damaged" in str(error)
    for length in [0, 10, len(whole) // 2, len(whole) - 1]:
        file.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="is damaged"):
            jaxreg.load(file)


def test_other_files_and_pickles_are_refused(file):
    with pytest.raises(FileNotFoundError):
        jaxreg.load(file)
    np.savez(file, coef=np.ones(3))
    with pytest.raises(ValueError, match="not written by jaxreg"):
        jaxreg.load(file)
    np.savez(file, manifest=np.array([{}], object))
    with pytest.raises(ValueError, match="allow_pickle"):
        jaxreg.load(file)


def test_a_failed_save_leaves_the_old_file(file, monkeypatch):
    jaxreg.save(file, 1)
    with pytest.raises(TypeError, match=r"result\.a\.1 is a set"):
        jaxreg.save(file, {"a": [np.ones(3), {1}]})
    with pytest.raises(TypeError, match="outside jit"):
        jax.eval_shape(lambda x: jaxreg.save(file, x), 1.0)
    with pytest.raises(TypeError, match=r"save\(path, result\)"):
        jaxreg.save(stored("Path"), file)
    with pytest.raises(FileNotFoundError, match="no folder"):
        jaxreg.save(file.parent / "absent" / "fit.npz", 2)

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        jaxreg.save(file, 2)
    assert jaxreg.load(file) == 1 and list(file.parent.iterdir()) == [file]


SAVE_AND_WAIT = """
import os, sys
from jaxreg.io.archive import replacing
with replacing(sys.argv[1]) as file:
    os.write(file.fileno(), b"half")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there a draft goes by its age alone")
def test_the_next_save_clears_up_after_a_killed_one_but_not_a_running_one(file, monkeypatch):
    def names_after_a_save():
        monkeypatch.setattr(archive, "_next_search", {})
        jaxreg.save(file, 1)
        return {each.name for each in file.parent.iterdir()} - {file.name}

    command = [sys.executable, "-c", SAVE_AND_WAIT, file.with_name("other")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert len(names_after_a_save()) == 1
        process.kill()
        process.wait()
    assert not names_after_a_save()

    # Another machine's draft may be growing, with a lock that does not show here.
    (foreign := file.with_name(".jaxreg-0123456789abcdef.tmp")).write_text("half")
    (notes := file.with_name(".jaxreg-notes.tmp")).write_text("the user's")
    assert names_after_a_save() == {foreign.name, notes.name}
    for each in (foreign, notes):
        os.utime(each, (0, 0))
    assert names_after_a_save() == {notes.name}


def test_saving_again_keeps_links_and_permissions(file):
    jaxreg.save(file, 1)
    file.chmod(0o600)
    (link := file.with_name("latest")).symlink_to(file)
    jaxreg.save(link, 2)
    assert link.is_symlink() and jaxreg.load(file) == 2 and file.stat().st_mode & 0o777 == 0o600
