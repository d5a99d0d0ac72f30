"""As the package of another ROCm release, which binds every symbol as it is imported."""

raise AttributeError("libamd_smi.so: undefined symbol: amdsmi_get_gpu_enumeration_info")
