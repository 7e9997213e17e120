"""Images and sounds for tests to ask about."""

import base64
import io
import os
import struct
import subprocess
import tempfile
import zlib

from PIL import Image, ImageDraw

from headrace.local.install.engine import launcher
from tests.support.tools import tool


def picture(colour, format="PNG", size=(256, 256)):
    """A disc on white."""
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).ellipse((size[0] / 8, size[1] / 8, size[0] * 7 / 8, size[1] * 7 / 8), colour)
    image.save(saved := io.BytesIO(), format)
    return saved.getvalue()


def claiming(width, height):
    """A PNG with this size in its header, and pixels that could not be decoded."""
    png = picture("red", size=(8, 8))
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def spoken(text):
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run([tool("bin/flite"), "-voice", "slt", "-t", text, "-o", file.name], check=True)
        return file.read()


def tiff(*colours, **options):
    """A page of each colour."""
    first, *others = (Image.new("RGB", (64, 64), colour) for colour in colours)
    first.save(saved := io.BytesIO(), "TIFF", save_all=True, append_images=others, **options)
    return saved.getvalue()


_ENCODE = """
import av, io, sys, types
codec = {"flac": "flac", "mp3": "libmp3lame"}[sys.argv[1]]
pipe = types.SimpleNamespace(write=sys.stdout.buffer.write)
with av.open(io.BytesIO(sys.stdin.buffer.read())) as given, av.open(pipe, "w", format=sys.argv[1]) as out:
    stream = out.add_stream(codec, rate=16000, layout="mono", options={"flags": "+qscale"})
    for frame in [*given.decode(audio=0), None]:
        out.mux(stream.encode(frame))
"""


def piped(wav, format):
    """The sound as an encoder writes it to a pipe, where it cannot go back to state the length."""
    python, env = launcher()
    return subprocess.check_output([python, "-c", _ENCODE, format], input=wav, env=os.environ | env)


# A red square. No library here can write the format.
RED_HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAVZtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAACJpbG9jAAAA"
    "AERAAAEAAQAAAAABegABAAAAAAAAAB0AAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABodmMxAAAAAA5waXRtAAAAAAABAAAA1mlwcnAAAAC3"
    "aXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAA"
    "AwAeoCCBBZbqSSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAABBw"
    "aXhpAAAAAAMICAgAAAAXaXBtYQAAAAAAAAABAAEEgQIDBAAAACVtZGF0AAAAGSgBrxOA5qhw0//+JpR//Trnh+nl0tJ5v3w="
)
