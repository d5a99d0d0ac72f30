"""AMD's own HIP runtime on virtual GPUs, over our stand-in for the HSA runtime.

Inside `exec --hip-runtime`, `vramlab run` and the suite rehearse on that runtime, while a nested
`exec` or `run --virtual` goes back to virtual HIP. AMD SMI stays ours. Versions are HIP's own, so
ROCm 6.3.3 is 6.3.42134, and known failures' `driver_versions` are matched against them.
"""
