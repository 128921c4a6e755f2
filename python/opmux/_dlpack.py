"""DLPack's device types, which `__dlpack_device__` must give as an enum."""

import enum


class DeviceType(enum.IntEnum):
    CPU = 1
    CUDA = 2
    CPU_PINNED = 3
    OPENCL = 4
    VULKAN = 7
    METAL = 8
    VPI = 9
    ROCM = 10
    ROCM_PINNED = 11
    EXT = 12
    CUDA_MANAGED = 13
    ONE_API = 14
    WEBGPU = 15
    HEXAGON = 16
    MAIA = 17
    TRAINIUM = 18


_BY_NUMBER = {member.value: member for member in DeviceType}


def device_type(number: int) -> int:
    """A plugin may use a number from a later DLPack."""
    return _BY_NUMBER.get(number, number)
