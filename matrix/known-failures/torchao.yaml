# yaml-language-server: $schema=../../schemas/known-failures.schema.json
format: 1
known_failures:
  - target: torchao
    test: test_discarded_models_are_given_back
    message: "a deleted model is given back: .*in tensors on device"
    reason: >-
      Each parameter's gradient hook refers to the optimizer, which refers to the parameter. Python
      cannot collect a circle through such a hook, so the trained weights stay on the device.
    versions: "==0.18.0"

  # Only virtual GPUs report a race that changes no value.
  - target: torchao
    test:
      - test_a_trainers_habits_are_safe[accumulation]
      - test_a_trainers_habits_are_safe[retained-graph]
      - test_a_trainers_habits_are_safe[two-graphs]
    virtual: true
    message: &under_a_download "race: .* writes .*: device-to-host copy .*cpu_offload.py"
    reason: &added_to >-
      A second backward pass adds to a gradient without waiting for its download. The values are
      right, since the next download replaces the torn one.
    versions: "==0.18.0"

  - target: torchao
    test: test_generated_models_are_right
    virtual: true
    seed_dependent: true
    message: *under_a_download
    reason: *added_to
    versions: "==0.18.0"

  - target: torchao
    test: test_an_oom_in_backward_leaves_the_model_usable
    virtual: true
    message: *under_a_download
    reason: >-
      Without a step before it, zero_grad frees gradients that are still being downloaded, and their
      memory is used again. The retry's values are right, since its downloads replace those.
    versions: "==0.18.0"
