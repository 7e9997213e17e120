"""Images and sounds for tests to ask about."""

import io
import struct
import subprocess
import tempfile
import zlib

from PIL import Image, ImageDraw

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
