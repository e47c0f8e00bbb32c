"""The decimal formatting and parsing kernels, against NumPy and Python."""

import numpy as np
import pytest

from mmfuse_kernels.text.format import format_rows
from mmfuse_kernels.text.parse import PARSE_FALLBACK, parse_lines
from tests.helpers import make_gaussian_rows, run_python


def generate_edge_case_floats():
    random_floats = np.random.default_rng(0).integers(2**32, size=60_000, dtype=np.uint32).view(np.float32)
    with np.errstate(over="ignore"):
        powers = np.concatenate([2.0 ** np.arange(-149, 128), 10.0 ** np.arange(-45, 39), [0, np.inf]]).astype("f4")
        neighbors = [np.nextafter(powers, np.float32(end)) for end in (0, np.inf)]
    return np.concatenate([random_floats, powers, -powers, *neighbors, make_gaussian_rows(1, 20_000)[0].round(4)])


def test_format_rows_round_trips_with_numpy_digit_count():
    values = generate_edge_case_floats()
    fields = bytes(format_rows(values[None])[0]).split()
    np.testing.assert_array_equal(np.array([float(field) for field in fields], np.float32), values)
    small_indices = np.flatnonzero(np.abs(values) < 1e6)
    assert [float(fields[index]) for index in small_indices] == [float(str(value)) for value in values[small_indices]]
    assert bytes(format_rows(np.array([[1, -0.0, 0.25, 1200, 1e-5]], "f4"))[0]) == b" 1.0 -0.0 0.25 1200.0 1e-05\n"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("template", ["{!r}", "{:.18e}", "{:.9g}", "{:.6f}", "{:.25f}"])
def test_parse_lines_equals_python_float(template, dtype):
    values = generate_edge_case_floats()[-25_000:]
    values = values[np.abs(values) < 1e38]
    midpoints = (values.astype(float) + np.nextafter(values, np.float32(np.inf))) / 2
    fields = [template.format(value) for value in values.tolist() + midpoints.tolist()]
    text = np.frombuffer("".join(f"k {field}\n" for field in fields).encode(), np.uint8)
    out = np.empty((len(fields), 1), dtype)
    is_parsed = parse_lines(text, np.flatnonzero(text == ord("k")), out) != PARSE_FALLBACK
    assert is_parsed.any() or (template, dtype) == ("{:.25f}", np.float64)  # those are all left to Python
    assert (out[is_parsed, 0] == np.array([float(field) for field in fields]).astype(dtype)[is_parsed]).all()


@pytest.mark.slow
def test_kernels_stay_in_bounds_on_random_input(tmp_path):
    code = """
        import numpy as np
        from mmfuse_kernels.text.format import format_rows
        from mmfuse_kernels.text.parse import PARSE_FALLBACK, parse_lines
        rng = np.random.default_rng(0)
        parsed_count = 0
        for _ in range(30_000):
            line = b"k " + bytes(rng.choice(list(b"  0001239..--+eE\\r\\xff"), rng.integers(9)).tolist()) + b"\\n"
            out = np.empty((1, 1), np.float32)
            if parse_lines(np.frombuffer(line, np.uint8), np.zeros(1, int), out)[0] != PARSE_FALLBACK:
                assert out[0, 0] == np.float32(float(line[2:])), line
                parsed_count += 1
        assert parsed_count > 1000
        format_rows(rng.integers(2**32, size=(300_000, 1), dtype=np.uint32).view(np.float32))
    """
    run_python(code, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path))
