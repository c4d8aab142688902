from pathlib import Path
from typing import Any

import click

import cnnviz as viz
from cnnviz.choices import POOLINGS, TRAINABLE
from cnnviz_cli import options, saving, session
from cnnviz_cli.allocator import keep_freed_memory
lazy from cnnviz.io.outputs import check_writable
lazy from cnnviz.methods.train import check_model_suffix

EXAMPLES = """\b
Examples:
  cnnviz train digits mnist/ -o digits.safetensors
  cnnviz train images pets/ --epochs 30 -o pets.safetensors
  cnnviz train go games/ -o go.safetensors
"""


@options.command(EXAMPLES)
@click.argument("kind", type=click.Choice(TRAINABLE))
@click.argument("data", required=False, type=click.Path(readable=False))
@options.file("-o", "--output", help="The .safetensors file to write.")
@options.count("--epochs")
@options.option("--pooling", type=click.Choice(POOLINGS))
@options.count("--width")
@options.count("--depth")
@options.option("--text-column", metavar="NAME|N")
@options.option("--label-column", metavar="NAME|N")
@options.levels
@options.size
@options.seed
@options.device
@options.quiet
def train(output: str | None, quiet: bool | None, **chosen: Any) -> None:
    """Train a small network of your own.

    DATA is a folder: for digits, of MNIST idx files (without it they are downloaded); for images,
    with one sub-folder of pictures for each class; for go, of SGF games; for speech, of WAV or
    FLAC files, in a sub-folder for each class or named label_speaker_take. For text it is a TSV
    or CSV of sentences and labels, or a folder of them. It may be split into train and test.
    """
    destination = saving.Destination(output, chosen["kind"], ".safetensors")
    check_model_suffix(destination.likely)
    check_writable(destination.likely)
    reporter = session.Reporter(quiet)
    keep_freed_memory()
    try:
        trained = _trained(reporter, session.given(chosen))
    except viz.Interrupted as interruption:
        if output and Path(output).exists():  # Half a training is no match for what is there.
            stem = f"{Path(output).with_suffix('')}-interrupted"
            destination = saving.Destination(None, stem, ".safetensors")
        _save(interruption.result, destination, reporter)
        raise
    _save(trained, destination, reporter)
    session.fail_for(trained.problems)


def _trained(reporter: session.Reporter, chosen: session.Options) -> viz.Trained:
    with reporter.bar() as advance:

        def show(state: viz.TrainingProgress) -> None:
            advance(state.done, state.total)
            if state.accuracy is not None:
                reporter.say(f"Epoch {state.epoch}: {state.accuracy:.1%} right on held-out data")

        return viz.train(progress=show, **chosen)


def _save(
    trained: viz.Trained, destination: saving.Destination, reporter: session.Reporter
) -> None:
    destination.write(trained.save)
    record = trained.description.training
    source = f" in {record['held_out_from']}" if "held_out_from" in record else ""
    reporter.say(
        f"Held-out accuracy: {trained.accuracy:.2%} of {record['held_out']:,} examples{source}."
    )
