"""Go, speech and text: held-out accuracy, and synthetic inputs against the best real ones."""

import time
from statistics import mean

import cnnviz as viz
from harness import OUT, table

LAYERS = {
    "go": ("relu1", "relu3", "relu5"),
    "speech": ("relu1", "relu2"),
    "text": ("relu2", "relu3", "relu4"),
}


def measure(data):
    rows = []
    for kind, layers in LAYERS.items():
        began = time.perf_counter()
        model = viz.train(kind, data / kind)
        trained = [kind, f"{model.accuracy:.1%}", f"{time.perf_counter() - began:.0f}"]
        model.save(OUT / f"{kind}.safetensors")
        for layer in layers:
            began = time.perf_counter()
            result = viz.maximize(model, viz.Filter(layer), diverse=1)
            each = (time.perf_counter() - began) / len(result)
            real = viz.exemplars(model, data / kind, viz.Filter(layer), count=1, synthetic=False)
            # A filter lives if anything at all moves it, synthetic or real.
            living = [
                (outcome, best.score)
                for outcome, (best,) in zip(result.outcomes, real.most, strict=True)
                if outcome.alive or best.score > outcome.score
            ]
            wins = sum(outcome.score >= best - 1e-4 * abs(best) for outcome, best in living)
            kept = [one.details["round_trip"] for one, _ in living if "round_trip" in one.details]
            sound = f"{mean(kept):.0%}, least {min(kept):.0%}" if kept else ""
            rows.append([*trained, f"`{layer}`", f"{wins} of {len(living)}", f"{each:.2f}", sound])
            result.grid().save(OUT / f"{kind}-{layer}.png")
            trained = [""] * 3
    header = ["Network", "Held out", "Seconds to train", "Layer", "Match the best real input"]
    return table([*header, "Seconds a filter", "Survives as sound"], rows)
