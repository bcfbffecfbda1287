"""netCDF and MATLAB files, which are HDF5 with conventions of their own."""

import gzip
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io

import ams
from ams_stage.readers import arrays
from ams_stage.readers.columns import ColumnSelection
from ams_stage.readers.detect import read_rows

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "numpy.ndarray size changed")  # as NumPy itself does
    import netCDF4

T = np.linspace(300, 390, 10)
P = np.column_stack([287 * T, -T])


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(arrays, "FLUSH_BYTES", 100)


def read(inputs=("T",), outputs=("p",)):
    pieces = read_rows(Path("file"), ColumnSelection(inputs, outputs))
    return np.vstack([np.hstack(piece[:2]) for piece in pieces])


def netcdf(values, dtype="f8", fill=None, format="NETCDF4", **attributes):
    with netCDF4.Dataset("file", "w", format=format) as file:
        file.createDimension("cell", 10), file.createDimension("part", 2)
        file.createVariable("p", "f8", ("cell", "part"))[:] = P
        variable = file.createVariable("T", dtype, ("cell",), fill_value=fill)
        variable.setncatts(attributes)
        variable[: len(values)] = values


def matlab(kind="double", **variables):
    """As `save -v7.3` writes it."""
    with h5py.File("file", "w", userblock_size=512) as file:
        for name, array in variables.items():
            file[name] = array.T
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
    with Path("file").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file, Platform: GLNXA64")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fill": np.nan},
        {"dtype": "i2", "scale_factor": 0.01, "add_offset": 350.0, "fill": -32767},
        {"dtype": "i4", "scale_factor": np.float32(0.5)},
        {"dtype": "f4", "add_offset": 273.0, "valid_range": np.float32([0, 200])},
        {"dtype": "i1", "scale_factor": 2.0, "_Unsigned": "true", "valid_max": np.int8(-2)},
    ],
    ids=str,
)
def test_netcdf_is_unpacked(options):
    netcdf(T, **options)
    assert read().tolist() == read(outputs=()).tolist() == np.column_stack([T, P]).tolist()


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (T[:6], {}),
        (np.ma.masked_equal(T, 360), {"dtype": "f4"}),
        (np.ma.masked_equal(T, 360), {"dtype": "i2", "fill": -1, "scale_factor": 0.5}),
        (np.where(T == 360, -99.9, T), {"dtype": "f4", "missing_value": np.float32(-99.9)}),
        (T, {"valid_max": 355.0}),
    ],
)
def test_a_missing_value_of_netcdf_is_refused_with_its_row(values, options):
    netcdf(values, **options)
    with pytest.raises(ams.AMSError, match="T has no value in row 7, but netCDF's fill value"):
        read()


def test_a_square_grid_of_netcdf_is_not_taken_for_rows():
    with netCDF4.Dataset("file", "w") as file:
        for name in ("T", "rho"):
            file.createDimension(name, 10)
            file.createVariable(name, "f8", (name,))[:] = T
        file.createVariable("p", "f8", ("T", "rho"))[:] = np.outer(T, T)
    assert read().shape == (10, 11)
    with pytest.raises(ams.AMSError, match="rows of rho are along another netCDF dimension"):
        read(("T", "rho"))


def test_plain_hdf5_has_no_fill_value_and_a_doubtful_scale_is_refused():
    with h5py.File("file", "w") as file:
        file.create_dataset("T", data=T, fillvalue=300), file.create_dataset("p", data=P)
        file["a"] = T
        file["a"].attrs["scale_factor"] = 0.5
    assert read()[:, 0].tolist() == T.tolist()
    with pytest.raises(ams.AMSError, match="a has a scale_factor"):
        read(("a",))


@pytest.mark.parametrize("t", [T[:, None], T[None]], ids=["column", "row"])
@pytest.mark.parametrize("p", [P, P.T, P[:, :1], P[:, :1].T], ids=lambda p: str(p.shape))
def test_matlab_vectors_and_matrices_either_way_round(t, p):
    matlab(T=t, p=p)
    assert read().tolist() == np.column_stack([T, P[:, : min(p.shape)]]).tolist()


def test_a_square_matlab_matrix_has_matlabs_rows():
    matlab(T=T[:2, None], p=P[:2])
    assert read().tolist() == np.column_stack([T, P])[:2].tolist()


@pytest.mark.parametrize(
    ("write", "problem"),
    [
        (lambda: matlab(T=T[:, None], p=T[1:, None]), "in common: T is 10x1, p is 9x1"),
        (lambda: matlab("char", T=T[None], p=T[None]), "T is a MATLAB char"),
        (lambda: scipy.io.savemat("file", {"T": T}, appendmat=False), "it is a MATLAB file from"),
        (lambda: netcdf(T, format="NETCDF3_CLASSIC"), "it is a classic netCDF file"),
        (lambda: Path("file").write_bytes(gzip.compress(b"T,p\n1,2\n")), "compressed with gzip"),
    ],
)
def test_a_refusal_names_the_format(write, problem):
    write()
    with pytest.raises(ams.AMSError, match=f"cannot read file: .*{problem}"):
        read()
