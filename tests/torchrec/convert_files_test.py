"""Converts the files of torch.save and numpy.savez. Usage: convert_files_test.py TOOL"""

import argparse
import json
import multiprocessing
import os
import random
import resource
import subprocess
import sys
import unittest
import warnings
import zipfile
from pathlib import Path
from unittest import mock

import export_model
import numpy as np
import torch
from convert_case import DIM, ROWS, ConvertCase, codes, table
from export_model import convert


def repack(source, target, compression=zipfile.ZIP_STORED, edit=lambda name, data: data):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression) as new:
        for name in sorted(old.namelist()):
            new.writestr(name, edit(name, old.read(name)))


def small_pieces(size):
    return mock.patch("_embshard_export._stored.PIECE_BYTES", size)


class FilesTest(ConvertCase):
    def test_every_dtype_and_view_keeps_its_bits(self):
        base, wide = table(40, 24), table(12, 30_000)
        kinds = "float64 float16 bfloat16 float8_e4m3fn float8_e5m2 float8_e8m0fnu int8 uint8 uint16 int32 int64 bool"
        state = {kind: (50 * table(11, 7)).abs().to(getattr(torch, kind)) for kind in [*kinds.split(), "complex64"]}
        state |= {"base": base, "tied": base, "slice": base[3:20:2, 5:], "transposed": base.T, "column": base[:, 2]}
        state |= {"expanded": base[7].expand(9, 24), "scalar": base[4, 4], "empty": base[:0], "none": torch.empty(0, 4)}
        state |= {"cube": base.view(4, 10, 24).permute(1, 2, 0), "wörter": torch.nn.Parameter(table())}
        state |= {"far": wide[:, 100:103], "far_transposed": wide[:, 7:30].T, "last": table()}
        for is_zip in True, False:
            # The legacy format lacks the newer dtypes.
            saved = {
                name: value for name, value in state.items() if is_zip or not name.startswith(("float8", "uint16"))
            }
            torch.save(saved, "in.pth", _use_new_zipfile_serialization=is_zip)
            for size in 24, 200, 1 << 20:
                with (
                    self.subTest(is_zip=is_zip, size=size),
                    small_pieces(size),
                    mock.patch("torch.load", wraps=torch.load) as load,
                ):
                    self.assert_same(self.converted("in.pth"), saved)
                    self.assertEqual(
                        [call.kwargs["map_location"] for call in load.mock_calls], ["meta" if is_zip else "cpu"]
                    )
        self.converted("in.pth")
        for name in "float64", "bfloat16", "transposed", "last":
            for place in ["cpu:100%"] + ["mapped:100%", "ssd:100%"] * (name != "float64"):
                torch.testing.assert_close(
                    self.rows(name, "--place", place), state[name][:ROWS].float(), rtol=0, atol=0
                )

    def test_an_archive_that_was_packed_again(self):
        state = {f"t{number}": table() for number in range(12)}
        torch.save(state, "in.pt")
        for compression in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
            repack("in.pt", "again.pt", compression)
            self.assert_same(self.converted("again.pt"), state)

        def swap(name, data):
            return (
                np.frombuffer(data, "f4").byteswap().tobytes() if "/data/" in name else data.replace(b"little", b"big")
            )

        repack("in.pt", "big.pt", edit=swap)
        self.assert_same(self.converted("big.pt"), state)

    def test_tensors_whose_elements_are_not_their_values(self):
        self.assert_same(self.saved({"t": (rows := table())._neg_view()}), {"t": -rows})
        model = torch.nn.ModuleDict({"emb": torch.nn.Embedding(ROWS, 8), "fc": torch.nn.Linear(8, 4)})
        quantization = torch.ao.quantization
        configs = {"emb": quantization.float_qparams_weight_only_qconfig, "fc": quantization.default_dynamic_qconfig}
        with warnings.catch_warnings(action="ignore"):
            small = quantization.quantize_dynamic(model, configs)
            self.saved(small.state_dict())
            torch.testing.assert_close(self.rows("emb._packed_params._packed_weight"), small["emb"](torch.arange(ROWS)))
            nibbles = torch.quantize_per_tensor(rows, 0.1, 8, torch.quint4x2)
        others = {"sparse": rows.to_sparse(), "meta device": rows.to("meta"), "quint4x2": nibbles}
        for words, other in (others | {"complex128": rows.to(torch.complex128)}).items():
            torch.save({"t": rows, "other": other}, "in.pt")
            self.assert_refused(f"'other' .*{words}.*--tensor", "in.pt")
            self.assert_same(self.converted("in.pt", tensors=["t"]), {"t": rows})
            torch.save({"t.weight": rows, "t.mask": other}, "in.pt")
            self.assert_refused("'t.mask' .*cannot be left out", "in.pt", tensors=["t.weight"])

    def test_the_model_of_a_training_checkpoint_is_found(self):
        model = torch.nn.Sequential(torch.nn.Embedding(ROWS, DIM))
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.arange(3)).sum().backward()
        optimizer.step()
        state, ema = model.state_dict(), {"0.weight": table()}
        rest = {"optimizer_state_dict": optimizer.state_dict(), "epoch": 3, "loss": torch.tensor(0.5)}
        rest |= {"rng_state": torch.get_rng_state(), "scaler": {"scale": 65536.0}, "hyper_parameters": {"mask": 0.1}}
        with warnings.catch_warnings(action="error"):
            for key in "model", "state_dict", "model_state_dict":
                self.assert_same(self.saved({key: state} | rest), state)
            self.assert_same(self.saved({"app": {"model": state} | rest}), state)
        both = {"run": {"model": state, "ema": ema}}
        self.assert_same(
            self.saved(both["run"] | rest),
            {"model.0.weight": state["0.weight"], "ema.0.weight": ema["0.weight"], "loss": rest["loss"]},
        )
        self.assert_same(self.saved(both, key="run.ema"), ema)
        self.assert_refused("under the key 'best'; there are 'run'", "in.pt", key="best")
        self.assert_same(self.saved({"model.0.weight": ema["0.weight"]}), {"model.0.weight": ema["0.weight"]})
        self.assert_same(self.saved(ema["0.weight"]), {"weight": ema["0.weight"]})
        torch.save({"a.b": table(), "a": {"b": table()}}, "in.pt")
        self.assert_refused("two tensors called 'a.b'", "in.pt")
        torch.save({"epoch": 3, "bias": torch.ones(3)}, "in.pt")
        self.assert_refused("no matrix", "in.pt")

    def test_a_file_that_needs_more_than_weights_is_not_run(self):
        class Touch:
            def __reduce__(self):
                return os.mkdir, ("touched",)

        for is_zip in True, False:
            extras = {
                "argparse.Namespace": argparse.Namespace(),
                "mkdir": Touch(),
                "Embedding": torch.nn.Embedding(2, 2),
            }
            for words, extra in extras.items():
                torch.save({"model": {"t": table()}, "args": extra}, "in.pt", _use_new_zipfile_serialization=is_zip)
                self.assert_refused(f"needs .*{words}.*weights_only=False", "in.pt")
        self.assertFalse(os.path.exists("touched"))
        torch.save({"t": table()}, "in.pt", pickle_protocol=4)
        self.assert_refused("weights only .*If you trust", "in.pt")
        with warnings.catch_warnings(action="ignore"):
            torch.jit.script(torch.nn.Embedding(2, 2)).save("in.pt")
        self.assert_refused("TorchScript", "in.pt")

    def test_a_folder_of_transformers(self):
        os.mkdir("hf")
        parts = {f"pytorch_model-0000{n}-of-00002.bin": {f"t{n}.weight": codes()} for n in (1, 2)}
        first, second = parts
        parts[second]["t1.weight_scale"] = torch.rand(ROWS, 1)
        for name, part in parts.items():
            torch.save(part, f"hf/{name}")

        def write_index(files):
            Path("hf/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))

        write_index(files := {"t1.weight": first, "t2.weight": second})
        self.assert_same(self.converted("hf"), parts[first] | parts[second])
        self.converted("hf/pytorch_model.bin.index.json", tensors=["t1.weight"])
        torch.testing.assert_close(self.rows("t1.weight"), parts[first]["t1.weight"] * parts[second]["t1.weight_scale"])
        self.assert_refused("only part of a model", f"hf/{first}")
        for words, place in ("out of date", first), ("missing", "gone.bin"), ("outside", "../in.pt"), ("weight_map", 3):
            write_index(files | {"t3.weight": place})
            self.assert_refused(words, "hf")
        torch.save(parts[first], "hf/pytorch_model.bin")
        self.assert_refused("two saves", "hf")
        os.remove("hf/pytorch_model.bin.index.json")
        self.assert_same(self.converted("hf"), parts[first])
        Path("hf/model.safetensors").touch()
        self.assert_refused("two saves", "hf")

    def test_scales_beside_the_model_are_warned_of(self):
        state = {"emb.weight": codes()}
        torch.save({"state_dict": state, "scales": {"emb.weight": torch.ones(1)}}, "in.pt")
        with self.assertWarnsRegex(UserWarning, "'scales' is outside 'state_dict'"):
            convert("in.pt", "warned.safetensors", key="state_dict")
        torch.save({"model": state, "config": {"scale": 0.02}}, "in.pt")
        with self.assertWarnsRegex(UserWarning, "'config.scale'"):
            convert("in.pt", "warned.safetensors")

    def test_one_file_of_tensor_parallel_ranks_is_refused(self):
        for number, name in enumerate(
            ["consolidated.0{}.pth", "mp_rank_0{}/model_optim_rng.pt", "mp_rank_0{}_model_states.pt", "my_rank{}.pt"]
        ):
            paths = [Path(str(number), name.format(rank)) for rank in (0, 1)]
            for path in paths:
                path.parent.mkdir(parents=True, exist_ok=True)
                torch.save({"t": table()}, path)
                if path == paths[0]:
                    self.converted(path)
            for path in paths:
                self.assert_refused("one rank's part", path)
        torch.save({"t": table()}, "svd_rank_8.pt")
        self.converted("svd_rank_8.pt")

    def test_npz(self):
        rows = np.random.default_rng(0).normal(size=(40, 7))
        arrays = {kind: (rows * 9).astype(kind) for kind in ("<f2", ">f4", "<f8", ">f8", ">i2", "i1", "?")}
        arrays |= {
            "fortran": np.asfortranarray(rows.astype(">f4")),
            "cube": rows.reshape(4, 10, 7).T,
            "one": rows[0, 0],
        }
        arrays |= {"tall": np.asfortranarray(np.tile(rows, (300, 1))), "empty": rows[:0]}
        expected = {name: torch.tensor(array.astype(array.dtype.name)) for name, array in arrays.items()}
        for save in np.savez, np.savez_compressed:
            save("in.npz", words=np.array(["a", "b"]), **arrays)
            for size in 400, 1 << 20:
                with small_pieces(size):
                    self.assert_same(self.converted("in.npz"), expected)
            torch.testing.assert_close(self.rows("fortran"), expected["fortran"][:ROWS], rtol=0, atol=0)
            for words, other in ("Python objects", np.array([{}])), ("bfloat16", np.zeros((2, 2), "V2")):
                save("in.npz", t=rows, other=other)
                self.assert_refused(f"'other' .*{words}", "in.npz")
                self.assertEqual(list(self.converted("in.npz", tensors="t")), ["t"])

    def test_the_script_reads_npz_without_pytorch(self):
        np.savez("in.npz", t=(rows := table()).numpy())
        torch.save({"t": rows}, "in.pt")
        Path("torch.py").write_text("raise ModuleNotFoundError(name='torch')")

        def run(*arguments):
            command = [sys.executable, "-B", export_model.__file__, *arguments]
            return subprocess.run(command, env={"PYTHONPATH": "."}, capture_output=True, text=True, check=False)

        self.assertEqual(run("in.npz", self.OUT).stdout, "Exported t\n")
        self.assertTrue(torch.equal(self.rows("t"), rows))
        self.assertIn("needs the Python package torch", run("in.pt", self.OUT).stderr)
        self.assertIn("no file or folder 'typo.pt'", run("typo.pt", self.OUT).stderr)

    def test_a_damaged_file_gives_the_right_tensors_or_an_error(self):
        state, chance = {"a": table(), "b": table()}, random.Random(1)
        torch.save(state, "new.pt")
        torch.save(state, "old.pt", _use_new_zipfile_serialization=False)
        np.savez("stored.npz", **{name: rows.numpy() for name, rows in state.items()})
        np.savez_compressed("packed.npz", **{name: rows.numpy() for name, rows in state.items()})
        self.converted("new.pt")
        for name in "new.pt", "old.pt", "stored.npz", "packed.npz":
            data = Path(name).read_bytes()
            for size in len(data) - 1, *chance.sample(range(2, len(data)), 10):
                Path("cut").write_bytes(data[:size])
                self.assert_refused("'cut'", "cut")
            for at in chance.sample(range(len(data)), 0 if name == "old.pt" else 100):  # It has no checksums.
                Path("bad").write_bytes(data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :])
                with self.subTest(name=name, at=at):
                    try:
                        self.assert_same(self.converted("bad"), state)
                    except ValueError as refusal:
                        self.assertIn("'bad'", str(refusal))
        for words, text in (
            ("git lfs pull", "version https://git-lfs.github.com/spec/v1\n"),
            ("empty", ""),
            ("not a", "<html>"),
        ):
            Path("other.bin").write_text(text)
            self.assert_refused(words, "other.bin")
        self.assert_refused("needs no conversion", "batch")

    def test_the_output_replaces_no_input(self):
        self.saved({"t": table()})
        os.link("in.pt", "link")
        Path("config.json").write_text("{}")
        for output in "in.pt", "./link", "config.json":
            with self.assertRaisesRegex(ValueError, "would replace the input"):
                convert("in.pt", output)
        for words, output in ("not a file", "out"), ("no folder", "nowhere/model"):
            with self.assertRaisesRegex((ValueError, OSError), words):
                convert("in.pt", output)
        with mock.patch("os.fsync", side_effect=OSError("No space left")):
            self.assert_refused("No space", "in.pt")
        with mock.patch("zlib.crc32", lambda *data, real=zipfile.crc32: os.utime("in.pt", (1, 1)) or real(*data)):
            self.assert_refused("changed while it was read", "in.pt")

    def test_a_table_is_never_in_memory_whole(self):
        def convert_and_compare(path):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            convert(path, self.OUT)
            sys.exit(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before > 32 << 10)

        self.saved({"t": table()})
        columns = torch.from_numpy(np.zeros((256, 1 << 16), "f4")).T
        torch.save({"t": columns}, "in.pt")
        np.savez_compressed("in.npz", t=columns.numpy())
        for path in "in.pt", "in.npz":
            with small_pieces(1 << 20):
                child = multiprocessing.get_context("fork").Process(target=convert_and_compare, args=[path])
                child.start()
            child.join()
            self.assertEqual((child.exitcode, os.path.getsize(self.OUT) >> 20), (0, 64))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
