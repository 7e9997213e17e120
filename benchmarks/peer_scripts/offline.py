"""Runs a command with only a loopback interface: `unshare --map-root-user --net python offline.py COMMAND...`."""

import fcntl
import os
import socket
import struct
import sys

_SET_FLAGS, _UP = 0x8914, 1

with socket.socket() as control:
    fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
os.execv(sys.argv[1], sys.argv[1:])
