"""Sounds as a player plays them, and as a listener hears them. The libraries come with vLLM's `audio` extra."""

import io
import math
from collections.abc import Callable
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Samples = NDArray[np.float32]

_UNKNOWN_LENGTHS = (0, 2**63 - 1)
_SAMPLE_BYTES = 4
_WINDOWS_A_SECOND = 10
# Loudness is the root mean square, where full scale is 1. These are -70 and -40 dB.
_INAUDIBLE = 3e-4
_FAINT = 1e-2
# Hiss and hum keep their loudness. Speech varies by far more than this factor.
_STEADY = 1.5


def to_the_end(load: Callable[..., object], file: IO[bytes], **options: Any) -> object:
    """vLLM's `load` trusts libsndfile's length, which is absent or a guess for a file that was written to a pipe."""
    import av
    import soundfile

    # vLLM has its own way with a file that either library refuses.
    with suppress(soundfile.LibsndfileError, av.FFmpegError):
        stated = soundfile.info(file)
        if stated.format == "MP3" or stated.frames in _UNKNOWN_LENGTHS:
            file.seek(0)
            seconds, size = (options.get(name) or math.inf for name in ("max_duration_s", "max_decode_bytes"))
            file = _as_wav(file, stated.samplerate, min(seconds * stated.samplerate, size / _SAMPLE_BYTES))
    file.seek(0)
    return load(file, **options)


def _as_wav(file: IO[bytes], rate: int, most_samples: float) -> IO[bytes]:
    """Decoding stops just past `most_samples`, so that vLLM refuses the sound as too long."""
    import av
    import soundfile

    resampler = av.AudioResampler("fltp", rate=rate)
    with (
        av.open(file) as container,
        soundfile.SoundFile(wav := io.BytesIO(), "w", rate, 1, "FLOAT", format="WAV") as out,
    ):
        for frame in container.decode(audio=0):
            for floats in resampler.resample(frame):
                out.write(floats.to_ndarray().mean(axis=0))
            if out.frames > most_samples:
                break
    return wav


def is_silent(samples: "Samples", rate: int) -> bool:
    window = min(rate // _WINDOWS_A_SECOND, len(samples))
    if not window:
        return True
    # A deviation leaves out the constant offset that some recorders add.
    loudness = samples[: len(samples) // window * window].reshape(-1, window).std(axis=1)
    loudest = loudness.max()
    loudness.sort()
    return bool(loudest < _INAUDIBLE or loudest < min(_FAINT, _STEADY * loudness[len(loudness) // 10]))
