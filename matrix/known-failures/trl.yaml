# yaml-language-server: $schema=../../schemas/known-failures.schema.json
format: 1
known_failures:
  - target: trl
    test: test_gradients_equal_the_resident_models[fused-loss]
    cell: {async: on}
    message: &overtaken "race: host-to-device copy .* does not wait for earlier work"
    reason: &returned_tensor >-
      A tensor that was brought back gets record_stream only if its storage has gained a user. One
      that a backward function returns as it is has not, so the next upload may take its memory
      while the following operator still reads it.
    versions: ">=1.20,<=1.21.0"

  - target: trl
    test: test_a_trainers_habits_are_safe[two-graphs]
    message: &untracked "(?i)ValueError: untracked tensor with id"
    reason: >-
      Entering the context drops all that earlier forward passes saved, so the backward pass of a
      graph that is still alive raises.
    versions: ">=1.20,<=1.21.0"

  - target: trl
    test: test_a_trainers_habits_are_safe[retained-graph]
    message: *untracked
    reason: >-
      A saved tensor is dropped when it is first unpacked, so a second backward pass over a retained
      graph raises.
    versions: ">=1.20,<=1.21.0"

  - target: trl
    test: test_generated_models_are_right
    seed_dependent: true
    message: *overtaken
    reason: *returned_tensor
    versions: ">=1.20,<=1.21.0"

  - target: trl
    test: test_generated_models_are_right
    seed_dependent: true
    message: *untracked
    reason: >-
      A second backward pass raises, whether over a retained graph or over the earlier of two graphs.
    versions: ">=1.20,<=1.21.0"
