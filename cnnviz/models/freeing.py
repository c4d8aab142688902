"""For a program that owns its model, as the command line does: gives up weights it will not use."""

from collections.abc import Collection

from torch import nn

from cnnviz.models.layers import Layer
from cnnviz.models.model import Model


def free_weights_after(model: Model, read: Collection[Layer]) -> None:
    """Nine tenths of VGG is its classifier. Afterwards the model can be run only as far as `read`.

    The memory itself is freed, since the copies that a job has made of a published model share it.
    """
    if not model.is_published:
        return
    end, table = max(layer.returns for layer in read), model.graph.layers.values()
    later = {each.site.module for each in table} - {e.site.module for e in table if e.order < end}
    for part in map(model.module.get_submodule, later):
        if type(part) in (nn.Linear, nn.Conv2d):
            storage = part.get_parameter("weight").untyped_storage()
            if storage.resizable():
                storage.resize_(0)
