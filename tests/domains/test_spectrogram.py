import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from torch import nn

import cnnviz as viz
from cnnviz.spaces import Spectrogram
from nets import chain


def tone(hertz, rate=8000, seconds=1.0, level=0.1):
    return level * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize(
    ("name", "rate", "channels"), [("a.wav", 8000, 1), ("b.flac", 44100, 2), ("c.WAV", 96000, 6)]
)
def test_a_tone_has_its_known_level_at_any_rate(name, rate, channels):
    soundfile.write(name, np.tile(tone(1000, rate)[:, None], channels), rate)
    space = Spectrogram()
    decibels = space.finish(space.reader.read(name, space.size))[0, :, 30]
    assert decibels.argmax() == 32 and decibels.max() == pytest.approx(
        20 * np.log10(0.1 * 64), abs=0.05
    )


def test_the_loudest_stretch_is_read_and_bad_files_are_named():
    soundfile.write("late.wav", np.concatenate([np.zeros(40000), tone(500)]), 8000)
    space = Spectrogram()
    assert space.reader.read("late.wav", space.size)[0, 16, 1:-1].min() > 0.7
    Path("bad.wav").write_text("junk")
    with pytest.raises(viz.Error, match=r"bad\.wav as sound"):
        space.reader.read("bad.wav", space.size)


@pytest.mark.parametrize("mels", [None, 40])
def test_a_real_spectrogram_survives_the_round_trip(mels):
    space = Spectrogram(mels=mels)
    x = space.reader.read(np.random.default_rng(0).normal(0, 0.01, 8000) + tone(700), space.size)
    assert (space.renderer.round_trip(x) - x).abs().mean() * 80 < 2.5, "decibels"


def test_a_filter_of_one_band_is_heard_as_that_band():
    space, module = Spectrogram(frames=32), chain(conv=nn.Conv2d(1, 1, (129, 32), bias=False))
    module.conv.weight.data.fill_(-0.02)
    module.conv.weight.data[:, :, 60:68] = 0.3
    model = viz.Model(module, space=space)
    result = viz.maximize(model, viz.Filter("conv", 0))
    (record,) = json.loads((result.save("out") / "results.json").read_text())["results"]
    samples, rate = soundfile.read(Path("out", record["data"]))
    assert 1850 < np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples) < 2150
    heard = module(space.finish(space.reader.read(Path("out", record["data"]), space.size))).item()
    survived = (heard - record["score_before"]) / (record["score"] - record["score_before"])
    assert record["round_trip"] == pytest.approx(survived, abs=0.02) and survived > 0.5


def test_every_command_takes_a_trained_network(cli):
    Path("sounds").mkdir()
    for take in range(10):
        for label, hertz in (("low", 300), ("high", 2500)):
            soundfile.write(f"sounds/{label}_me_{take}.wav", tone(hertz + take, seconds=0.5), 8000)
    assert (
        "100.00% of 10 examples"
        in cli("train speech sounds --epochs 6 --width 8 -o s.safetensors")[2]
    )
    for line in (
        "maximize --class high --steps 5",
        "activations sounds/low_me_0.wav",
        "attribute sounds/low_me_0.wav --method gradcam,integrated",
        "exemplars sounds --layer relu1 --filter 0 --steps 5",
        "atlas --data sounds --filter 0 --steps 5",
    ):
        assert cli(f"{line} -m s.safetensors -o {line.split()[0]}")[0] == 0, line


def word(rate):
    time = np.arange(rate // 3) / rate
    return 0.5 * np.cos(2 * np.pi * (300 + 900 * time) * time) * np.hanning(len(time)) ** 0.3


@pytest.mark.parametrize("rate", [8000, 44100])
@pytest.mark.parametrize(("before", "after"), [(0.5, 1), (0.1, 0), (40, 3)])
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_silence_round_a_word_changes_nothing(rate, before, after, noise):
    padded = np.pad(word(rate), (round(before * rate), round(after * rate)))
    soundfile.write(
        "padded.wav", padded + np.random.default_rng(0).normal(0, noise, len(padded)), rate
    )
    soundfile.write("word.wav", word(rate), rate)
    space = viz.spaces.Spectrogram()
    found, expected = (space.reader.read(name, space.size) for name in ("padded.wav", "word.wav"))
    found, expected = (each.clamp(min=0.4) for each in (found, expected))  # Above the noise.
    assert np.corrcoef(found.flatten(), expected.flatten())[0, 1] > (0.85 if noise else 0.995)


def test_a_click_and_an_offset_are_not_the_word_and_half_a_file_is_named():
    space, padded = viz.spaces.Spectrogram(), np.pad(word(8000), (4000, 8000)) + 0.01
    padded[1500:1508] += 0.4
    found, expected = (space.reader.read(each, space.size)[0, 5:] for each in (padded, word(8000)))
    assert np.corrcoef(found.flatten(), expected.flatten())[0, 1] > 0.8
    soundfile.write("a.wav", padded, 8000)
    Path("a.wav").write_bytes(Path("a.wav").read_bytes()[:9000])
    with pytest.raises(viz.Error, match="truncated"):
        space.reader.read("a.wav", space.size)


def test_a_clip_of_the_models_length_goes_in_as_it_is_with_an_odd_window():
    space = viz.spaces.Spectrogram(window=255, hop=100, frames=40, decibels=(-200, 60))
    clip = torch.tensor(np.pad(word(8000), (1235, 0)), dtype=torch.float32)
    power = (
        torch.stft(clip, 255, 100, window=torch.hann_window(255), return_complex=True).abs() ** 2
    )
    found = space.finish(space.reader.read(clip, space.size))[0]
    torch.testing.assert_close(10 ** (found / 10), power, atol=1e-3, rtol=1e-3)
    assert space.renderer.round_trip(space.reader.read(word(8000), space.size)).shape == space.shape


def test_a_long_recording_is_read_in_flat_memory():
    samples = np.zeros((8000 * 900, 2), np.int16)
    samples[4_000_000 : 4_000_000 + 2666] = (word(8000) * 2**15).astype(np.int16)[:, None]
    soundfile.write("long.wav", samples, 8000)
    space = viz.spaces.Spectrogram()
    expected = space.reader.read(samples[4_000_000 : 4_000_000 + 2666, 0] / 2**15, space.size)
    tracemalloc.start()
    found = space.reader.read("long.wav", space.size)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 12e6 and (found - expected).abs().mean() < 2e-3
