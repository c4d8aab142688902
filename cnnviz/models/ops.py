"""The torch calls that cnnviz tells apart in a model, by name."""

RESHAPES = frozenset(
    {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "ravel"}
    | {"view_as", "reshape_as"}
)
SPLITS = frozenset({"split", "split_with_sizes", "tensor_split", "chunk", "unbind"})
CUTS = frozenset({"__getitem__", "narrow", "select", "index_select", "gather", "unfold"})
MOVES = frozenset(
    {"permute", "transpose", "t", "T", "mT", "movedim", "moveaxis", "swapaxes", "swapdims"}
    | {"flip", "fliplr", "flipud", "rot90", "roll", "repeat", "tile", "repeat_interleave"}
    | {"pixel_unshuffle", "channel_shuffle"}
)
REDUCTIONS = frozenset(
    {"mean", "sum", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "median", "std"}
    | {"var", "var_mean", "std_mean", "logsumexp", "nanmean", "nansum", "any", "all"}
)
PRODUCTS = frozenset({"matmul", "__matmul__", "bmm", "mm"})
FUSED_ATTENTIONS = ("scaled_dot_product_attention", "multi_head_attention_forward")
ATTENTIONS = PRODUCTS | {"einsum", *FUSED_ATTENTIONS}
CONCATENATIONS = ("cat", "concat", "concatenate")
#: Where branches meet.
JOINS = ("add", "add_", *CONCATENATIONS)


def of_each_rank(*names: str) -> tuple[str, ...]:
    return tuple(f"{name}{rank}d" for name in names for rank in (1, 2, 3))


CONVOLUTIONS = of_each_rank("conv")
MAX_POOLS = of_each_rank("max_pool")

SIGMOIDS = ("sigmoid", "hardsigmoid")
RELUS = frozenset({"relu", "relu6"})
#: Activations that are flat over a stretch, where no gradient passes.
HARD_ACTIVATIONS = RELUS | {"hardtanh", "threshold", "_threshold", "hardswish", "clamp"}
ACTIVATIONS = (
    HARD_ACTIVATIONS
    | {"gelu", "silu", "mish", "elu", "selu", "celu", "leaky_relu", "prelu", "rrelu"}
    | {"softplus", "tanh", "clamp_min"}
)
#: The calls that turn logits into probabilities or their logs.
SQUASHES = dict.fromkeys(
    ["softmax", "log_softmax", "special_softmax", "special_log_softmax"], "softmax"
) | dict.fromkeys(["sigmoid", "log_sigmoid", "special_expit"], "sigmoid")
