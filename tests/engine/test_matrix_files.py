"""Matrix files, as this project, numpy, torch, pandas and spreadsheets write them."""

import contextlib
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import save_file

from dagformer import AmbiguousEdges, DAGFormer

from .conftest import quick, random_gates

NAMES = [f"{layer}.{head}" for layer in range(12) for head in range(12)]


@pytest.fixture
def A(gpt2):
    return random_gates(gpt2)


@pytest.fixture
def read(gpt2, tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return gpt2.read_matrix(tmp_path / "table.csv", **options)

    return read


@pytest.mark.parametrize("suffix", [".safetensors", ".csv", ".npy", ".NPY"])
def test_export_then_import_is_bit_for_bit(gpt2, tmp_path, A, suffix):
    A[0, 12:15] = torch.tensor([1e-45, 1 - 2**-24, 1])
    for matrix in (A, 0 * A, A.T.contiguous().T):
        gpt2.write_matrix(tmp_path / f"A{suffix}", matrix)
        assert torch.equal(gpt2.read_matrix(tmp_path / f"A{suffix}"), matrix)


def test_head_gates_and_metadata_travel_along(gpt2, tmp_path, A):
    heads = torch.rand(144).clamp(0.2, 0.6) / 0.6
    for name, metadata in [("A.safetensors", {"scene": "<b>Zoë</b>"}), ("A.csv", {})]:
        gpt2.write_matrix(tmp_path / name, A, heads, metadata)
        file = gpt2.read_matrix_file(tmp_path / name)
        assert torch.equal(file.heads, heads)
        assert torch.equal(file.matrix, A)
        assert (file.metadata, file.ignored) == (metadata, 0)
    with pytest.warns(UserWarning, match="without the head gates"):
        gpt2.write_matrix(tmp_path / "A.npy", A, heads)


def test_an_exported_table_has_no_head_that_looks_like_a_number(gpt2, tmp_path):
    gpt2.write_matrix(tmp_path / "A.csv", gpt2.edges("8.10 -> 10.0") / 2)
    assert pd.read_csv(tmp_path / "A.csv", comment="#").values.tolist() == [["L8H10", "L10H0", 0.5]]


def test_a_refused_export_leaves_the_old_file(gpt2, tmp_path, A):
    gpt2.write_matrix(tmp_path / "A.csv", A)
    with pytest.raises(ValueError, match="transposed"):
        gpt2.write_matrix(tmp_path / "A.csv", A.T)
    assert torch.equal(gpt2.read_matrix(tmp_path / "A.csv"), A)


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.bfloat16, torch.float8_e4m3fn, torch.uint8, torch.bool]
)
def test_tensor_files_of_any_dtype(gpt2, tmp_path, A, dtype):
    A = A.round()
    stored = A.to(dtype)
    torch.save(stored, tmp_path / "plain.pt")
    torch.save({"A": stored[None], "step": 3, "loss": torch.tensor(1.0)}, tmp_path / "dict.pt")
    save_file({"gates": stored}, tmp_path / "only.safetensors")
    np.save(tmp_path / "big-endian.npy", np.asfortranarray(A[None].numpy().astype(">i2")))
    for path in tmp_path.iterdir():
        assert torch.equal(gpt2.read_matrix(path), A)


def european(frame, **options):
    return frame.to_csv(sep=";", decimal=",", lineterminator="\r\n", **options)


GRIDS = {
    "bare": lambda frame: frame.to_csv(header=False, index=False),
    "numbered": lambda frame: frame.reset_index(drop=True).set_axis(range(144), axis=1).to_csv(),
    "header only": lambda frame: frame.to_csv(index=False),
    "labelled": lambda frame: frame.to_csv(index_label="source"),
    "labels saved as numbers": lambda frame: frame.rename(index=float, columns=float).to_csv(),
    "sorted": lambda frame: frame.sort_index().sort_index(axis=1, ascending=False).to_csv(),
    "blank for zero": lambda frame: frame.mask(frame == 0).to_csv(),
    "semicolons and a title": lambda frame: "Gates, run 3;;\r\n;;\r\n" + european(frame) + ";;\r\n\r\n",
    "quoted decimal commas": lambda frame: frame.to_csv(decimal=",", header=False, index=False),
    "tabs, off the corner": lambda frame: frame.to_csv(sep="\t").replace("\n", "\n\t").join(["\n\t", ""]),
    "spaces": lambda frame: frame.to_csv(sep=" ", header=False, index=False, float_format="%.18e"),
}


@pytest.mark.parametrize("form", GRIDS)
def test_grids_as_spreadsheets_save_them(read, A, form):
    assert torch.equal(read(GRIDS[form](pd.DataFrame(A.numpy(), NAMES, NAMES))), A)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("source,target,gate\n8.10,9.9,0.5\n8.1,10.0,1", "utf-8"),
        ("source,target,gate\n8.10,9.9,0.5\n8.1,10.0,1\n8.10,9.9,.5", "utf-8-sig"),
        ("Zoë's edges;;\r\n\r\n Source ;TARGET;Gate\r\nL8H10;L9H9;0,5\r\n;;\r\nL8H1;L10H0;1\r\n", "cp1252"),
        ("gate\tnote\ttarget\tsource\n50%\ta, b; c\t9.9\t8.10\nTRUE\t\t10.0\t8.1\n", "utf-16"),
        ('source, target, weight\r"a8.h10", "a9.h9", "0,5"\ra8.h1, a10.h0, 1\r', "utf-8"),
        ("```csv\nsource,target,gate\n\uff18.10,9.9,0.5\n# a note\n8.1,10.0,1\n```\n", "utf-8"),
        ("sep=;\nsource;target;gate\n8,10;9,9;0,5\n8,1;10,0;1\n", "utf-8"),
        (",source,target,gate\n0,106,117,0.5\n1,97,120,1.0\n", "utf-8"),
    ],
)
def test_edge_tables_as_people_save_them(gpt2, read, text, encoding):
    assert torch.equal(read(text, encoding), gpt2.edges("8.10 -> 9.9") / 2 + gpt2.edges("8.1 -> 10.0"))


def test_edges_without_gates_need_an_answer(gpt2, read):
    text, edge = "source,target\n8.6,9.9\n", gpt2.edges("8.6 -> 9.9")
    with pytest.raises(AmbiguousEdges, match="kept ones or the cut ones"):
        read(text)
    assert torch.equal(read(text, listed="kept"), edge)
    assert torch.equal(read(text, listed="cut"), gpt2.all_edges() - edge)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "neither a 144 × 144 matrix nor a table"),
        ("8.6,9.9,1\n", "header source, target, gate"),
        ("source,target,gate\n", "no edges"),
        ("source,target,gate\n8.1,10,1\n", 'Line 2: "10" is ambiguous'),
        ("source;target;gate\n8,1;9,9;1\n", 'Line 2: "8,1" is ambiguous'),
        ("source,target,gate\n8.6,9.9,0,5\n", "Line 2 has more cells"),
        ("source,target,gate\n8.6,9.9,\n", "Line 2.*not a gate"),
        ("source,target,gate\n8.6,9.9,1\n8.6,9.9,0\n", "Lines 2 and 3"),
        ("source,target,gate\n8.6,9.9,1.5\n", "8.6 -> 9.9 is 1.5"),
        ("source,target,gate\n8.6,9.9,nan\n", "NaN"),
        ("source,target,gate\n9.9,8.6,1\n", "transposed"),
        ("source,target,gate\n#REF!,9.9,1\n8.6,9.9,1\n", 'Line 2: "#REF!" is not a head'),
        ("source,target,gate\n8.6,15.9,1\n", "no layer 15"),
        pytest.param(("0," * 144 + "0\n") * 145, "145 × 145.*144 × 144", id="one too large"),
        pytest.param("1\n" * 50_000, "over 41,472 rows", id="endless"),
        pytest.param("1," * 10**5, "its own line", id="one line"),
        pytest.param(("0," * 143 + "0\n") * 100, "100 × 144.*144 × 144", id="cut short"),
    ],
)
def test_bad_tables_are_refused(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_cells_that_are_not_edges_are_counted(gpt2, tmp_path):
    np.save(tmp_path / "triu.npy", np.triu(np.ones((144, 144)), 1))
    assert gpt2.read_matrix_file(tmp_path / "triu.npy").ignored == 12 * 66
    with pytest.warns(UserWarning, match="Ignored 792"):
        assert torch.equal(gpt2.read_matrix(tmp_path / "triu.npy"), gpt2.all_edges())


@pytest.mark.parametrize("suffix", [".safetensors", ".csv"])
def test_a_file_for_another_model_or_version_or_cut_short_is_refused(gpt2, tmp_path, A, suffix):
    path = tmp_path / f"A{suffix}"
    gpt2.write_matrix(path, A)
    whole = path.read_bytes()
    for damaged, cause in [
        (whole.replace(b"for gpt2", b"for olmo"), "another model, olmo with 12 layers"),
        (whole.replace(b"12 layers of 12", b"09 layers of 16"), "another model"),
        (whole.replace(b"version 1", b"version 2"), "version 2, newer"),
        (whole[: len(whole) // 2], "cut short"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=cause):
            gpt2.read_matrix(path)


def test_a_saved_file_is_plain_safetensors(gpt2, tmp_path, A):
    gpt2.write_matrix(tmp_path / "A.safetensors", A)
    with safe_open(tmp_path / "A.safetensors", "pt") as file:
        assert torch.equal(file.get_tensor("A"), A)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_files_cannot_run_code_or_claim_memory(gpt2, tmp_path, A):
    torch.save({"A": Trap(tmp_path / "sprung")}, tmp_path / "pickle.pt")
    np.save(tmp_path / "pickle.npy", np.array([Trap(tmp_path / "sprung")]))
    torch.save(torch.zeros(1).expand(10**6, 10**6), tmp_path / "view.pt")
    torch.save({"first": A, "second": A}, tmp_path / "two.pt")
    with zipfile.ZipFile(tmp_path / "bomb.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data/0", bytes(11 * 2**20))
    with (tmp_path / "header.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**6,) * 2}
        )
    (tmp_path / "large.csv").write_bytes(bytes(11 * 2**20))
    (tmp_path / "sheet.xlsx").touch()
    for name, cause in {
        "pickle.pt": "objects other than tensors",
        "pickle.npy": "objects",
        "view.pt": "1000000 × 1000000",
        "two.pt": "none under the key A",
        "bomb.pt": "^The file holds .* over the limit",
        "header.npy": "cut short",
        "large.csv": "over the limit",
        "sheet.xlsx": "not a matrix file",
        "absent.npy": "no file",
    }.items():
        with pytest.raises(ValueError, match=cause):
            gpt2.read_matrix(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


@pytest.fixture(scope="module")
def samples(folders, tmp_path_factory):
    model, root = DAGFormer.from_pretrained(folders["olmo2"]), tmp_path_factory.mktemp("samples")
    A = model.preset("lanes") / 2
    for name in ("edges.csv", "A.npy", "A.safetensors"):
        model.write_matrix(root / name, A)
    pd.DataFrame(A.numpy()).to_csv(root / "grid.csv")
    torch.save({"A": A}, root / "A.pt")
    return model, {path: path.read_bytes() for path in sorted(root.iterdir())}


SPLICES = st.binary(max_size=3) | st.sampled_from([b",", b";", b"\n", b'"', b"9", b"-", b"nan", b"#", b"\t"])


@pytest.mark.filterwarnings("ignore")
@given(
    st.integers(0, 4),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), SPLICES), min_size=1, max_size=4),
)
@settings(quick, max_examples=600)
def test_any_damage_gives_a_matrix_or_a_value_error(samples, which, damage):
    model, files = samples
    path, data = list(files.items())[which]
    for place, removed, inserted in damage:
        at = int(place * len(data))
        data = data[:at] + inserted + data[at + removed :]
    path.write_bytes(data)
    with contextlib.suppress(ValueError):
        A = model.read_matrix(path)
        assert torch.equal(A, A.clamp(0, 1) * model.all_edges())
