"""What is known of libraries' functions and methods, by name. Of any other, the result depends on the arguments."""

from __future__ import annotations


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARRAY_LIBRARIES = _names("numpy torch cupy cv2 torchvision scipy builtins math triton_python_backend_utils tensorhop")

# These tell of an array, and hold none of its data.
LAYOUT_ATTRIBUTES = _names("shape size ndim dtype device nbytes itemsize strides is_cuda layout flags width height")
LAYOUT_CALLS = _names(
    """len size shape ndim dim numel nelement ndimension element_size stride is_cpu is_contiguous is_tensor isinstance
    hasattr callable id zeros ones empty eye rand randn randperm standard_normal
    result_type storage_offset new_zeros new_ones new_empty"""
)
MAKES_BLANK = _names("zeros ones empty zeros_like ones_like empty_like new_zeros new_ones new_empty")
LAYOUT_KEYWORDS = _names("dtype device size shape axis dim non_blocking memory_format pin_memory generator")
WRAPS = frozenset(
    f"triton_python_backend_utils.{name}"
    for name in ["Tensor", "Tensor.from_dlpack", "InferenceRequest", "InferenceResponse"]
) | {"tensorhop.to_tensor"}
# The service follows a BLS call through its callee.
BLS_CALLS = _names("exec async_exec")

SHARES_MEMORY = _names(
    """numpy as_numpy from_numpy as_tensor asarray asanyarray frombuffer from_dlpack to_dlpack detach view view_as
    reshape reshape_as ravel squeeze unsqueeze expand_dims expand expand_as broadcast_to permute transpose swapaxes
    moveaxis movedim t eval requires_grad_"""
)
MAY_SHARE_MEMORY = _names(
    """to cpu cuda type type_as float half double long int bool byte bfloat16 contiguous ascontiguousarray flatten
    to_numpy to_cupy"""
)
# Their other arguments give a type, a device or a shape.
FIRST_ARGUMENT_ONLY = SHARES_MEMORY | MAY_SHARE_MEMORY | _names("astype pin_memory")
SHAPES_FIRST = _names("resize interpolate tile")
FIRST_ARGUMENT_UNUSED = _names("new_tensor full full_like new_full")
PICKS_FROM_FIRST = _names(
    """take take_along_axis take_along_dim gather index_select masked_select compress delete narrow crop resized_crop
    warpAffine warpPerspective remap getRectSubPix roi_align split array_split"""
)
# Packages whose functions hand their arguments back unmixed, in an arrangement that is not modelled.
KEEP_APART = _names(
    "itertools more_itertools operator copy dataclasses collections heapq random asyncio concurrent pickle"
)
LAYS_SIDE_BY_SIDE = _names(
    """concatenate concat cat stack hstack vstack dstack column_stack block append insert hconcat vconcat merge
    broadcast_arrays broadcast_tensors meshgrid atleast_1d atleast_2d atleast_3d"""
)
# Moving and wrapping data is no work on it.
ONLY_MOVES = FIRST_ARGUMENT_ONLY | _names(
    "get asnumpy tensor new_tensor array Tensor to_tensor copy copy_ copyto set clone list tuple zip enumerate map"
)

OVERWRITES = _names("copy_ copyto fill fill_ zero_ set normal_ uniform_ random_")
FUNCTIONS_THAT_WRITE = _names(
    """copyto put place putmask put_along_axis fill_diagonal at rectangle circle ellipse line arrowedLine polylines
    fillPoly fillConvexPoly drawContours drawMarker putText accumulate accumulateWeighted"""
)
METHODS_THAT_WRITE = _names("fill set put itemset paste append appendleft extend insert add update put_nowait push")
KEEPS_NOTHING = _names(
    """print debug info warning warn error exception log log_info log_warn log_error log_verbose send observe inc
    synchronize wait sleep decode batch_decode encode tokenize convert_ids_to_tokens predict transform generate
    forward"""
)
WRITES_FILES = _names("save savez savez_compressed savetxt imwrite imsave dump tofile write write_bytes write_text")
READS_FILES = _names("load loadtxt imread open read fromfile read_bytes read_text memmap")
# Code that reaches variables in ways that the source does not show.
OPAQUE_BUILTINS = _names("eval exec globals locals vars __import__")
OPAQUE_FUNCTIONS = _names(
    """sys._getframe sys.exc_info sys.exception inspect.currentframe inspect.stack inspect.getclosurevars
    gc.get_objects gc.get_referents gc.get_referrers operator.methodcaller"""
)
OPAQUE_ATTRIBUTES = _names("__dict__ __closure__ __defaults__ __kwdefaults__ __globals__ __self__")
# The special methods that are followed, or that give only text. Python may call any other where no call is written.
PLAIN_SPECIAL_METHODS = _names(
    "__init__ __post_init__ __call__ __getitem__ __setitem__ __enter__ __exit__ __repr__ __str__ __format__ __del__"
)
