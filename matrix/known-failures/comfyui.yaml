# yaml-language-server: $schema=../../schemas/known-failures.schema.json
# 0.28.0 (700821e1) was run in full, and 0.18.1 (ebf6b52e) in part, with `async` on. The releases
# between them were not run.
format: 1
known_failures:
  - target: comfyui-lora*
    test: test_the_backward_pass_stays_in_budget[no-checkpointing]
    message: "a step stays in budget: .* backward"
    reason: >-
      At its default checkpoint_depth of 1, Train LoRA makes the whole model one checkpoint. Backward
      runs all of it again and keeps every layer's uploaded weight, so offloading saves nothing then.
    versions: &run ">=0.18.1,<=0.28.0"

  - target: comfyui-lora-bypass
    test: test_*_equal_the_resident_models[other-layers]
    message: &embedding "mat1 and mat2 shapes cannot be multiplied"
    reason: &taken_for_linear >-
      With bypass_mode, Train LoRA treats an Embedding as a linear layer, and multiplies its indices
      by the adapter's matrix. Offloading has no part in this.
    versions: *run

  - target: comfyui-lora-bypass
    test: &training
      - test_gradients_equal_the_resident_models[plain]
      - test_gradients_equal_the_resident_models[two-lists]
      - test_gradients_equal_the_resident_models[uneven]
      - test_gradients_equal_the_resident_models[buffers]
      - test_gradients_equal_the_resident_models[root-parameter]
      - test_gradients_equal_the_resident_models[tied]
      - test_gradients_equal_the_resident_models[strided-weights]
      - test_gradients_equal_the_resident_models[flat-weights]
      - test_gradients_equal_the_resident_models[structured-calls]
      - test_gradients_equal_the_resident_models[reordered]
      - test_gradients_equal_the_resident_models[skipped-*]
      - test_gradients_equal_the_resident_models[repeated]
      - test_gradients_equal_the_resident_models[dropout]
      - test_gradients_equal_the_resident_models[attention]
      - test_gradients_equal_the_resident_models[in-place]
      - test_gradients_equal_the_resident_models[unused-branch]
      - test_gradients_equal_the_resident_models[saved-*]
      - test_gradients_equal_the_resident_models[fused-loss]
      - test_gradients_equal_the_resident_models[bfloat16]
      - test_gradients_are_right_under_checkpointing
      - test_a_trainers_habits_are_safe
      - test_steps_that_never_wait_are_right
      - test_no_weight_is_read_after_its_release
      - test_an_exception_in_a_block_leaves_the_model_usable
      - test_an_oom_in_backward_leaves_the_model_usable
      - test_a_model_runs_when_pinned_memory_is_used_up
      - test_the_backward_pass_stays_in_budget
      - test_repeated_steps_do_not_grow[steps]
      - test_a_model_keeps_to_its_device
    cell: {async: on}
    message: &overwritten >-
      the (gradient|output) of .* off|race: host-to-device copy .* earlier work: .*\(backward\)
    reason: &reused_buffer >-
      With offloading and bypass_mode, autograd saves a weight that lies in a reused upload buffer.
      Later layers overwrite it before backward reads it, so gradients are wrong with no error.
    versions: *run

  # Autocast passes, because autograd then saves a cast copy.
  - target: comfyui-lora-bypass
    test: test_gradients_equal_the_resident_models[bare]
    cell: {async: on}
    message: *overwritten
    reason: *reused_buffer
    versions: *run

  - target: comfyui-lora-async
    test: *training
    cell: {async: on}
    message: &freed "free-under-pending-work: async free .* does not wait for earlier work"
    reason: &stopped_early >-
      Checkpointing ends its second run of a model inside the last operator that saves a tensor. If
      that is an offloaded layer's, uncast_bias_weight is skipped, and the uploaded weight is freed on
      the upload stream while the compute stream may still read it.
    versions: *run

  # The bare model passes, because it does not end in such a layer.
  - target: comfyui-lora-async
    test:
      - test_gradients_equal_the_resident_models[autocast]
      - test_gradients_equal_the_resident_models[other-layers]
      - test_a_finished_graph_lets_its_activations_go[backward]
      - test_a_model_pins_nothing_when_pinning_is_off
      - test_discarded_models_are_given_back
    cell: {async: on}
    message: *freed
    reason: *stopped_early
    versions: *run

  - target: comfyui-lora-async
    test: test_generated_models_are_right
    message: *freed
    reason: *stopped_early
    versions: *run

  - target: comfyui-lora-bypass
    test: test_generated_models_are_right
    message: *embedding
    reason: *taken_for_linear
    versions: *run

  - target: comfyui-lora-bypass
    test: test_generated_models_are_right
    message: *overwritten
    reason: *reused_buffer
    versions: *run
