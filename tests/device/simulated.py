"""A second device, for machines with no GPU. Its tensors are computed on the CPU, but follow a GPU's rules.

Mixing devices raises, and so does `.numpy()`. It shows where tensors lie, and nothing of CUDA's kernels or speed.
Importing this changes torch for the whole process, so test_device.py runs its users in a process of their own.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("simulated")
torch.simulated.get_amp_supported_dtype = lambda: [torch.bfloat16]
torch.__future__.set_swap_module_params_on_conversion(True)
DEVICE, CPU = torch.device("simulated", 0), torch.device("cpu")

aten, COMPOSITE = torch.ops.aten, torch._C.DispatchKey.CompositeImplicitAutograd
COPIES = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}  # their indices may lie on the CPU
WAITS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        tensor.contents = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return Simulation().__torch_dispatch__(operation, types, arguments, options)

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.contents = other.contents

    def data_ptr(self):
        return self.contents.data_ptr()

    def untyped_storage(self):
        return self.contents.untyped_storage()

    def tolist(self):
        return self.cpu().tolist()

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __repr__(self):
        return f"OnDevice({self.contents})"


class Simulation(TorchDispatchMode):
    """`waits` lists the operations for which the host would wait, and `uploads` those that read the host's memory.

    No tensor may have over `most_numbers`.
    """

    def __init__(self):
        super().__init__()
        self.waits, self.uploads, self.operations, self.most_numbers = [], [], 0, float("inf")

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        kind, options = operation.overloadpacket, options or {}
        tensors = [x for x in tree_leaves((arguments, options)) if isinstance(x, torch.Tensor)]
        ours = [x for x in tensors if isinstance(x, OnDevice)]
        asked = next((x for x in tree_leaves((arguments, options)) if isinstance(x, torch.device)), None)
        if not ours and (asked or CPU).type == "cpu":
            return operation(*arguments, **options)
        if operation.has_kernel_for_dispatch_key(COMPOSITE):  # in inference mode, these arrive whole
            with self:
                return operation._op_dk(COMPOSITE, *arguments, **options)

        checked = [arguments[0], *arguments[2:3]] if kind in INDEXING else [] if kind in COPIES else tensors
        if ours and any(x.ndim and not isinstance(x, OnDevice) for x in checked):
            raise RuntimeError(f"{operation} got tensors on two devices")
        to_host = asked == CPU or (kind is aten.copy_ and not isinstance(arguments[0], OnDevice))
        by_mask = kind is aten.index and any(x.dtype == torch.bool for x in tensors[1:])
        if to_host or by_mask or kind in WAITS:
            self.waits.append(str(operation))
        if any(not isinstance(x, OnDevice) and (x.ndim or kind in COPIES) for x in tensors):
            self.uploads.append(str(operation))

        self.operations += 1
        arguments, options = tree_map(_on_cpu, (arguments, options))
        result = operation(*arguments, **options)
        if asked == CPU or (to_host and kind is aten.copy_):
            return result
        changed_in_place = {id(x.contents): x for x in ours} if operation._schema.is_mutable else {}

        def wrapped(x):
            if x.numel() > self.most_numbers and not operation.is_view:
                raise torch.OutOfMemoryError("simulated")
            return changed_in_place[id(x)] if id(x) in changed_in_place else OnDevice(x)

        with torch.inference_mode(ours[0].is_inference() if operation.is_view else torch.is_inference_mode_enabled()):
            return tree_map_only(torch.Tensor, wrapped, result)


def _on_cpu(x):
    return x.contents if isinstance(x, OnDevice) else CPU if isinstance(x, torch.device) else x


# `torch.tensor(values, device=...)` goes round Python's dispatch, and needs these two.


@torch.library.impl("aten::empty_strided", "PrivateUse1")
def _empty(size, stride, dtype=None, **_):
    return OnDevice(torch.empty_strided(size, stride, dtype=dtype))


@torch.library.impl("aten::_copy_from", "PrivateUse1")
def _copy(source, target, non_blocking=False):
    _on_cpu(target).copy_(_on_cpu(source))
    return target
