"""The named choices, kept free of torch so that the command line's help starts at once."""

QUALITIES = ("draft", "standard", "best")
PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int8")
CANVASES = ("fourier", "pixel", "phase")
PADDINGS = ("baseline", "reflect", "wrap")
TRAINABLE = ("digits", "images", "go", "speech", "text")
POOLINGS = ("max", "mean", "none")
STYLE_LOSSES = ("nearest", "gram", "wasserstein")
ATTRIBUTIONS = ("gradcam", "saliency", "smoothgrad", "guided", "integrated", "occlusion")
FITS = ("crop", "squash", "pad")
TASKS = (
    *("multiclass", "multilabel", "binary", "regression"),
    *("embedding", "segmentation", "detection"),
)
