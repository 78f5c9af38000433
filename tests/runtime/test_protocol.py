import contextlib
import pickle

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from openpi_client import msgpack_numpy

from gofer_bridge.errors import GoferError
from gofer_runtime.protocol import pack, unpack


@given(
    hnp.arrays(st.sampled_from(["u1", "<f4", ">f8", "<i8", "?"]), hnp.array_shapes(min_dims=0, min_side=0, max_side=4))
)
def test_the_bytes_are_openpis(array):
    message = {"array": array.T, "number": np.float32(1.5), "prompt": "é"}
    assert pack(message) == msgpack_numpy.packb(message)
    np.testing.assert_array_equal(unpack(msgpack_numpy.packb(message))["array"], array.T, strict=True)


@given(
    st.dictionaries(
        st.text(),
        st.recursive(
            st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False) | st.text(),
            lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
        ),
    )
)
def test_any_plain_message_comes_back_the_same(message):
    assert unpack(pack(message)) == message


def tagged(dtype, shape, data):
    return msgpack.packb({"a": {b"__ndarray__": True, b"data": data, b"dtype": dtype, b"shape": shape}})


@pytest.mark.parametrize(
    "data",
    [
        pickle.dumps({}),
        tagged("O", [1], bytes(8)),
        tagged("<f4", [3], bytes(8)),
        tagged("<f4", [-1], bytes(8)),
        b"\x91" * 5000,
        b"\x01",
    ],
    ids=["pickle", "objects", "wrong shape", "negative shape", "deep", "not a map"],
)
def test_anything_else_is_refused(data):
    with pytest.raises(GoferError):
        unpack(data)


@given(st.integers(0, 59), st.integers(0, 255))
def test_a_corrupt_message_is_read_or_refused_but_never_crashes(position, value):
    data = bytearray(pack({"state": np.zeros(2, np.float32), "n": np.int64(1)}))
    data[position] = value
    with contextlib.suppress(GoferError):
        assert isinstance(unpack(data), dict)
