"""How soon input past each stated limit is refused, under a cap on memory that would not hold it."""

import os
import resource
import struct
import tempfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import httpx
import openpyxl
from common import in_own_process, seconds
from processes import Server

from phototype.workflows import fit_knn
from phototype.workflows.demonstration import draw_data_set

CAP = 1_000_000_000
# The cap counts memory that is only reserved, and Arrow's own allocator reserves a gigabyte.
os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"


def blank_png(path, side):
    """A whole, valid image, written a row at a time."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    packer = zlib.compressobj()
    rows = b"".join(packer.compress(bytes(1 + side // 8)) for _ in range(side)) + packer.flush()
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", rows) + chunk(b"IEND", b""))
    return path


def oversized(folder):
    """Name → a command, and the words that its refusal must have."""
    header, row = "label,prediction,phototype", "a,b,I"
    texts = {
        "rows.csv": "\n".join([header, *[row] * 6_000_000]),
        "rows-mac.csv": "\r".join([header, *[row] * 6_000_000]),
        "columns.csv": f"{header}{',' * 16_000}\n{row}\n",
        "cells.csv": f"{header}{',' * 1900}\n{row}" + "\n" * 4_000_000,
        "settings.yaml": "# \n" * 10**6,
    }
    for name, text in texts.items():
        (folder / name).write_text(text, newline="")
    with (folder / "bytes.csv").open("wb") as file:
        file.truncate(3 * 10**9)
    with zipfile.ZipFile(folder / "packed.xlsx", "w", zipfile.ZIP_DEFLATED) as book, book.open("sheet", "w") as sheet:
        sheet.writelines([bytes(10**6)] * 201)
    book = openpyxl.Workbook()
    book.active["A1"], book.active["ALL1048576"] = "label", "a stray cell"
    book.save(folder / "stray.xlsx")
    tables = {"rows.csv": "rows", "rows-mac.csv": "rows", "columns.csv": "columns", "cells.csv": "cells"}
    tables |= {"bytes.csv": "1 GB", "packed.xlsx": "200 MB", "stray.xlsx": "cells"}
    cases = {name: (("audit", folder / name), words) for name, words in tables.items()}
    cases["settings.yaml"] = (("audit", folder / "rows.csv", "--config", folder / "settings.yaml"), "100 kB")
    for side in (8008, 40_000):
        image = blank_png(folder / f"{side}.png", side)
        cases[image.name] = (("stylize", image, "--method", "pigment"), "64 megapixels")
    return cases


def under_cap(*arguments):
    """A command's seconds, peak MB and messages."""
    code = f"import resource; resource.setrlimit(resource.RLIMIT_DATA, ({CAP}, {CAP})); "
    code += "import sys; from phototype.cli import main; sys.exit(main() == 0)"
    taken, peak, _, messages = in_own_process("-c", code, *arguments)
    return taken, peak, messages


def uploads(folder):
    run = fit_knn(draw_data_set(folder / "drawn", 24), folder / "knn").out
    with Server("edge", "--model", run, "--state", folder / "state") as edge:
        resource.prlimit(edge.process.pid, resource.RLIMIT_DATA, (CAP, CAP))
        client = edge.client("ann")
        opening = b'--b\r\nContent-Disposition: form-data; name="photo"; filename="a"\r\n\r\n'
        unmeasured = {"content": iter([opening, *[bytes(10**6)] * 3000])}
        requests = {
            "13 MB": {"files": {"photo": bytes(13 * 10**6)}},
            "3 GB with no stated length": unmeasured | {"headers": {"Content-Type": "multipart/form-data; boundary=b"}},
            "1,600 megapixels": {"files": {"photo": (folder / "40000.png").read_bytes()}},
        }
        for name, request in requests.items():
            answers = ["The connection was closed."]

            def send(request=request, answers=answers):
                with suppress(httpx.TransportError):
                    answers.append(client.post("/api/cases", **request).json()["detail"])

            print(f"An upload of {name}: {seconds(send):.2f} s. {answers[-1]}")
        print("Still serving:", bool(edge.models()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, (arguments, _) in oversized(Path(scratch)).items():
            taken, peak, messages = under_cap(*arguments, "--out", Path(scratch, f"out-{name}"))
            print(f"{name}: {taken:.1f} s, {peak:.0f} MB. {messages.replace(scratch, '').splitlines()[0]}")
        uploads(Path(scratch))
