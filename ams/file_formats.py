"""Names the format of a file that AMS does not read, so that a refusal can say what it got."""

import re
from pathlib import Path

# Patterns for the first bytes, from each format's specification.
_SIGNATURES = {
    # Protobuf: field 1 is the IR version, from 3, and one of the model's other fields follows.
    rb"\x08[\x03-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]": "an ONNX model",
    rb"\x08\x01\x12": "a TensorFlow SavedModel",
    rb"....TFL3": "a TensorFlow Lite model",
    rb"GGUF[\x01-\x09]": "a GGUF model",
    rb"\x80[\x02-\x05][^\0]": "a pickle, as from joblib or an early torch.save",
    rb"\x89HDF\r\n": "an HDF5 file",
    rb"\x0e\x03\x13\x01": "an HDF4 file",
    rb"\x93NUMPY": "a NumPy file",
    rb"PK\x03\x04": "a zip archive",
    rb"CDF[\x01\x02\x05]": "a classic netCDF file",
    rb"MATLAB 5\.0 MAT-file": "a MATLAB file from before version 7.3",
    rb"#!(TDV|SZPLT)": "a binary Tecplot file",
    rb"# vtk DataFile": "a VTK file",
    rb"%%MatrixMarket": "a Matrix Market file",
    rb"SIMPLE  = +T": "a FITS file",
    rb"PAR1\x15": "a Parquet file",
    rb"ARROW1\0": "an Arrow or Feather file",
    rb"\xd0\xcf\x11\xe0": "an Excel 97 or other Office file",
    rb"\x1f\x8b\x08": "a file compressed with gzip",
    rb"BZh[1-9]1AY": "a file compressed with bzip2",
    rb"\xfd7zXZ\0": "a file compressed with xz",
    rb"\x28\xb5\x2f\xfd": "a file compressed with Zstandard",
    rb"<\?xml": "an XML file",
    rb"version https://git-lfs": "a Git LFS pointer, whose file has not been fetched",
}


def known_format(path: Path) -> str | None:
    """Words such as "an ONNX model", if the file can be read and begins like one."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError:
        return None
    matches = (name for mark, name in _SIGNATURES.items() if re.match(mark, start, re.DOTALL))
    return next(matches, None)


def foreign_model(path: Path) -> str | None:
    """Why a file that did not load as a native model is not one, if its format is known."""
    if name := known_format(path):
        return f"it is {name}, not a native model file; make one with ams.export_mlp"
    return None
