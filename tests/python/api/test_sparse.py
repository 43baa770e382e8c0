"""Sparse arrays to and from SciPy, PyTorch and binsparse."""

import numpy as np
import pytest
import scipy.sparse as sp

import barge
from support import address

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* (beta state|invariant)")

DENSE = np.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 4, 0, 0.0]])
ARRAYS = {
    "CSR": {"pointers_to_1": [0, 2, 2, 4], "indices_1": [1, 3, 0, 1], "values": [1, 2, 3, 4]},
    "CSC": {"pointers_to_1": [0, 1, 3, 3, 4], "indices_1": [2, 0, 2, 0], "values": [3, 1, 4, 2]},
    "DCSR": {
        "indices_0": [0, 2],
        "pointers_to_1": [0, 2, 4],
        "indices_1": [1, 3, 0, 1],
        "values": [1, 2, 3, 4],
    },
    "DCSC": {
        "indices_0": [0, 1, 3],
        "pointers_to_1": [0, 1, 3, 4],
        "indices_1": [2, 0, 2, 0],
        "values": [3, 1, 4, 2],
    },
    "COOR": {"indices_0": [0, 0, 2, 2], "indices_1": [1, 3, 0, 1], "values": [1, 2, 3, 4]},
    "COOC": {"indices_0": [0, 1, 1, 3], "indices_1": [2, 0, 2, 0], "values": [3, 1, 4, 2]},
    "DMATR": {"values": DENSE.ravel("C")},
    "DMATC": {"values": DENSE.ravel("F")},
}


def sparse(format, shape=DENSE.shape, arrays=None, **options):
    arrays = {key: np.array(value) for key, value in (arrays or ARRAYS[format]).items()}
    return barge.Sparse(format, shape, arrays, **options)


def assert_matrix(table, expected, torch):
    np.testing.assert_array_equal(table.to_scipy().toarray(), expected)
    np.testing.assert_array_equal(table.copy(device="cpu").to_torch().to_dense(), expected)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_scipy(ship, device, format):
    for dense in (DENSE, DENSE * 1j, DENSE > 1, np.zeros((2, 3), np.int8), np.zeros((0, 3))):
        arrived = ship(sp.coo_array(dense).asformat(format), device=device)
        assert (arrived.kind, arrived.device) == ("sparse", device)
        result = arrived.to_scipy()
        assert result.format == (format if format in ("csc", "coo") else "csr")
        np.testing.assert_array_equal(result.toarray(), dense, strict=True)


def test_scipy_shares_a_read_only_table(tx, name):
    tx.send(sp.csr_matrix(DENSE), name).wait()
    table = tx.get(name)
    matrix = table.to_scipy()
    assert matrix.data.ctypes.data == address(table["values"])
    np.testing.assert_array_equal((matrix @ matrix.T).toarray(), DENSE @ DENSE.T)


def test_unsorted_scipy_is_put_in_order_on_a_copy():
    csr = sp.csr_array(([2.0, 1, 3, 3, 1], [3, 1, 1, 0, 1], [0, 2, 2, 5]), DENSE.shape)
    coo = sp.coo_array(([4.0, 2, 3, 0.5, 0.5], ([2, 0, 2, 0, 0], [1, 3, 0, 1, 1])), DENSE.shape)
    for matrix in (csr, coo):
        before = matrix.data.copy()
        matrix.has_canonical_format = True  # stale, as after an edit in place
        table = barge.pack(matrix)
        assert table["values"].to_numpy().tolist() == [1, 2, 3, 4]
        np.testing.assert_array_equal(table.to_scipy().toarray(), DENSE)
        np.testing.assert_array_equal(matrix.data, before)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_torch(ship, torch, layout):
    tensor = getattr(torch.tensor(DENSE, dtype=torch.bfloat16), f"to_sparse_{layout}")()
    table = ship(tensor)
    result = table.to_torch()
    assert result.layout == tensor.layout
    assert torch.equal(result.to_dense(), tensor.to_dense())
    assert result.values().data_ptr() == torch.from_dlpack(table["values"]).data_ptr()


def test_unsorted_torch_is_put_in_order_on_a_copy(torch):
    options = {"size": (3, 4), "check_invariants": False}
    coo = torch.sparse_coo_tensor(
        [[2, 0, 2, 0, 0], [1, 3, 0, 1, 1]], [4, 2, 3, 0.5, 0.5], **options
    )
    csr = torch.sparse_csr_tensor([0, 2, 2, 4], [3, 1, 1, 0], [2.0, 1, 4, 3], **options)
    csc = torch.sparse_csc_tensor([0, 1, 3, 3, 4], [2, 2, 0, 0], [3.0, 4, 1, 2], **options)
    for tensor in (coo, csr, csc):
        table = barge.pack(tensor)
        assert table.to_torch().layout == tensor.layout
        assert_matrix(table, DENSE, torch)
    assert csr.col_indices().tolist() == [3, 1, 1, 0]


@pytest.mark.parametrize("format", ARRAYS)
def test_every_matrix_format(ship, device, torch, format):
    table = ship(sparse(format), device=device, validate="full")
    assert (table.sparse.format, table.sparse.shape) == (format, (3, 4))
    assert_matrix(table, DENSE, torch)


def test_vectors(torch):
    vector = DENSE[0]
    dense = sparse("DVEC", [4], {"values": vector})
    for source in (sp.coo_array(vector), torch.tensor(vector).to_sparse(), dense):
        assert_matrix(barge.pack(source), vector, torch)


def test_iso_values(torch):
    table = barge.pack(sparse("CSR", arrays={**ARRAYS["CSR"], "values": [7]}, iso=True))
    assert table.sparse.num_stored == 4
    assert_matrix(table, (DENSE != 0) * 7, torch)


@pytest.mark.parametrize(
    ("structure", "mirrored"),
    [("symmetric_lower", 2 + 1j), ("hermitian_lower", 2 - 1j), ("skew_symmetric_lower", -2 - 1j)],
)
def test_structure(torch, structure, mirrored):
    corner = 0 if "skew" in structure else 5
    arrays = {"indices_0": [1, 1], "indices_1": [0, 1], "values": [2 + 1j, corner]}
    if not corner:
        arrays = {key: value[:1] for key, value in arrays.items()}
    table = barge.pack(sparse("COO", (2, 2), arrays, structure=structure))
    assert_matrix(table, [[0, mirrored], [2 + 1j, corner]], torch)


def test_the_draft_protocol():
    arrays = {**ARRAYS["COOR"], "values": [True], "fill_value": [True]}
    table = barge.pack(sparse("COO", arrays=arrays, iso=True))
    descriptor = {
        "version": "0.1.0",
        "format": "COOR",
        "shape": [3, 4],
        "number_of_stored_values": 4,
        "fill": True,
        "data_types": {
            "indices_0": "int64",
            "indices_1": "int64",
            "values": "iso[bint8]",
            "fill_value": "bint8",
        },
    }
    assert table.__binsparse_descriptor__() == {"binsparse": descriptor}

    class Foreign:
        __binsparse_descriptor__ = table.__binsparse_descriptor__
        __binsparse__ = table.__binsparse__

    again = barge.pack(Foreign())
    assert again.__binsparse_descriptor__() == {"binsparse": descriptor}
    assert {key: v.to_numpy().tolist() for key, v in again.__binsparse__().items()} == arrays
    with pytest.raises(barge.Unsupported, match="fill"):
        table.to_scipy()
    with pytest.raises(barge.Unsupported, match="CSR"):
        table.__binsparse__(descriptor={"binsparse": {"format": "CSR"}})


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("indices_1", [3, 1, 0, 1]),
        ("indices_1", [1, 1, 0, 1]),
        ("indices_1", [1, 4, 0, 1]),
        ("indices_1", [-1, 3, 0, 1]),
        ("pointers_to_1", [0, 2, 1, 4]),
        ("pointers_to_1", [0, 2, 2, 5]),
        ("pointers_to_1", [0, 2, 4]),
        ("values", [1, 2, 3]),
    ],
)
def test_malformed_arrays_are_named(device, key, values):
    arrays = barge.pack(sparse("CSR", arrays={**ARRAYS["CSR"], key: values}).arrays, device=device)
    with pytest.raises(barge.InvalidInput, match=key):
        barge.pack(barge.Sparse("CSR", DENSE.shape, arrays.tensors()))


def test_malformed_library_arrays_are_refused(torch):
    matrix = sp.csr_array(DENSE)
    matrix.indices[0] = 99
    tensor = torch.sparse_coo_tensor([[0], [99]], [1.0], (3, 4), check_invariants=False)
    for source in (matrix, tensor, sp.coo_array(np.ones((2, 2, 2)))):
        with pytest.raises(barge.InvalidInput):
            barge.pack(source)
    with pytest.raises(barge.InvalidInput, match="sparse"):
        barge.pack({"x": DENSE}).to_scipy()
