"""AMD's own HIP runtime on virtual GPUs, over our stand-in for the HSA runtime."""
