# The corpus of real bugs. docs/evidence.md lists it, and ../corpus_entries.py has its keys.
bugs:
  - report: huggingface/diffusers#11375
    mistake: Streamed blocks are assumed to run in their listed order
    package: diffusers
    buggy: 0.33.1
    fixed: 0.34.0
    requires: &early_hub [huggingface-hub==0.36.0, transformers==4.57.1]
    target: diffusers-block
    missed: >-
      A model that skips a block raises on 0.33.1, but on 0.34.0 the same case meets the next bug.
      The one case that flips does so by a side effect of the fix

  - report: huggingface/diffusers#12077
    mistake: Compute does not wait for the last prefetch
    package: diffusers
    buggy: 0.34.0
    fixed: 0.35.0
    requires: *early_hub
    target: diffusers-block
    test: test_outputs_equal_the_resident_models[plain]
    cell: {async: on}
    message: the output of pass 2 is .* off

  - report: huggingface/diffusers#12692
    mistake: Layers outside blocks stay on the host when `decode` is called
    package: diffusers
    buggy: 0.35.2
    fixed: 0.36.0
    requires: *early_hub
    target: diffusers_autoencoder:offload
    test: test_outputs_equal_the_resident_models[other-entry]
    cell: {async: off}
    message: on the same device

  - report: huggingface/diffusers#12721
    mistake: "`record_stream` names the wrong stream"
    package: diffusers
    buggy: 0.35.2
    fixed: 0.36.0
    requires: *early_hub
    target: diffusers-block-recorded
    test: test_outputs_equal_the_resident_models[plain]
    cell: {async: on}
    message: "race: host-to-device copy"

  - report: huggingface/diffusers#13211
    mistake: A block is not fetched if the one before it is skipped
    package: diffusers
    buggy: 0.36.0
    fixed: 0.37.0
    requires: *early_hub
    target: diffusers-block
    test: test_outputs_equal_the_resident_models[skipped-later]
    cell: {async: on}
    message: on the same device

  - report: huggingface/trl#5694
    mistake: A saved view with an offset raises
    package: trl
    buggy: 1.3.0
    fixed: 1.4.0
    target: trl
    test: test_gradients_equal_the_resident_models[saved-slices]
    cell: {async: off}
    message: out of bounds for storage

  - report: huggingface/trl#5700
    mistake: The last activations stay on the device after the forward pass
    package: trl
    buggy: 1.3.0
    fixed: 1.4.0
    target: trl
    missed: Both releases also keep activations by the next bug, so no case about that flips

  - report: huggingface/trl#6241
    mistake: A tensor at a reused address is taken for one already offloaded
    package: trl
    buggy: 1.7.0
    fixed: 1.7.1
    target: trl
    test: test_a_finished_graph_lets_its_activations_go[abandoned-graph]
    message: a finished graph keeps no activation

  - report: huggingface/trl#7195
    mistake: Copies are ordered against the default stream, not the current one
    package: trl
    buggy: 1.13.0
    fixed: 1.14.0
    target: trl
    test: test_steps_that_never_wait_are_right[side-stream]
    cell: {async: on, pinned: on, current_device: owner}
    message: the output of pass 2 is .* off

  - report: meta-pytorch/torchtune#1867
    mistake: An activation is freed while a recomputed view still reads it
    package: torchtune
    buggy: 0.4.0
    fixed: 0.5.0
    requires: [torchao==0.7.0, datasets, omegaconf, sentencepiece, tiktoken, blobfile]
    target: torchtune_activations:offload
    test: test_gradients_are_right_under_checkpointing[checkpointed-blocks-plain]
    cell: {async: on}
    message: "race: host-to-device copy"

  - report: pytorch/ao#1210
    mistake: Frozen weights raise
    package: torchao
    buggy: 0.6.1
    fixed: 0.7.0
    target: early_torchao:offload
    test: test_outputs_equal_the_resident_models[plain]
    cell: {async: off}
    message: cannot register a hook on a tensor that doesn't require gradient

  - report: pytorch/ao#1650
    mistake: The next pass does not wait for the updated weights
    package: torchao
    buggy: 0.8.0
    fixed: 0.9.0
    target: early_torchao:offload
    test: test_gradients_equal_the_resident_models[plain]
    cell: {async: off}
    message: the output of pass 2 is .* off

  - report: huggingface/accelerate#767
    mistake: The root's hook is replaced, so its own parameter is never fetched
    package: accelerate
    buggy: 0.13.2
    fixed: 0.14.0
    requires: [setuptools==80.9.0]
    target: accelerate-cpu
    test: test_outputs_equal_the_resident_models[root-parameter]
    cell: {async: off}
    message: meta

  - report: huggingface/accelerate#1941
    mistake: A buffer that is not persistent raises
    package: accelerate
    buggy: 0.24.1
    fixed: 0.25.0
    target: accelerate-buffers
    test: test_outputs_equal_the_resident_models[buffers]
    cell: {async: off}
    message: "KeyError: 'offset'"

  - report: huggingface/accelerate#3403
    mistake: Tied weights raise
    package: accelerate
    buggy: 1.5.2
    fixed: 1.6.0
    target: accelerate-dispatch
    missed: It is specific to Intel's XPU, and no case fails on CUDA

  - report: Comfy-Org/comfy-aimdo#12
    mistake: A model's address range is never freed
    package: comfy-aimdo
    buggy: 0.2.5
    fixed: 0.2.6
    target: early_aimdo:Vbar
    test: test_unloading_returns_pinned_memory_and_driver_objects
    cell: {async: off, pinned: off}
    message: address_ranges

  - report: vllm-project/compressed-tensors#621
    mistake: Weights offloaded to a second GPU stay on the first
    package: compressed-tensors
    buggy: 0.14.0
    fixed: 0.15.0
    requires: [loguru, huggingface-hub==0.36.0, transformers==4.57.1]
    target: compressed_on_second_gpu:offload
    test: test_the_forward_pass_stays_in_budget
    cell: {async: off}
    message: weights leave the device

  - report: facebookresearch/fairscale#588
    mistake: Activations stay on the device
    package: fairscale
    buggy: 0.3.3
    fixed: 0.3.4
    target: fairscale_sequence:offload
    missed: Both releases compute without waiting for their uploads, so the fixed one fails too

  # Picked afterwards.

  - report: huggingface/diffusers#11767
    mistake: Files on disk are named by an address, which differs from run to run
    package: diffusers
    buggy: 0.34.0
    fixed: 0.35.0
    requires: *early_hub
    target: diffusers-disk
    missed: Each model has a folder of its own here, and no promise is about files
    first_try: missed

  - report: huggingface/diffusers#13276
    mistake: Weights quantised by torchao are not moved
    package: diffusers
    buggy: 0.37.1
    fixed: 0.38.0
    requires: *early_hub
    target: diffusers-block
    missed: No generated model has quantised weights
    first_try: missed

  - report: huggingface/diffusers#14657
    mistake: Weights from disk are freed while compute reads them
    package: diffusers
    buggy: 0.40.0
    fixed: 0.41.0
    target: diffusers-disk
    test: test_outputs_equal_the_resident_models[plain]
    cell: {async: on}
    message: "race: host-to-device copy"
    first_try: caught

  - report: huggingface/trl#4236
    mistake: A saved tensor that backward never asks for makes the next pass raise
    package: trl
    buggy: 0.23.1
    fixed: 0.24.0
    target: trl
    test: test_gradients_equal_the_resident_models[unused-branch]
    message: Backward pass should have cleared tracker
    first_try: caught

  - report: huggingface/trl#5730
    mistake: What backward never asks for is kept for ever
    package: trl
    buggy: 1.4.0
    fixed: 1.5.0
    target: trl
    test: test_repeated_steps_do_not_grow[abandoned-graph]
    message: the same work does not grow
    first_try: caught

  - report: huggingface/accelerate#2330
    mistake: Tied weights take memory once for each use
    package: accelerate
    buggy: 0.25.0
    fixed: 0.26.0
    target: accelerate-dispatch
    missed: The models whose memory is measured have no tied weights
    first_try: missed
