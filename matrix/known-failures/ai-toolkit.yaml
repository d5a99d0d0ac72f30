# yaml-language-server: $schema=../../schemas/known-failures.schema.json
format: 1
known_failures:
  - target: ai-toolkit
    test: test_gradients_equal_the_resident_models[trained-weights+tied]
    message: &too_early 'the gradient of blocks\.\d+\.(first|second|convolution)\.(weight|bias) .* off'
    reason: &summed_in_flight >-
      An offloaded layer's gradient is returned while its copy to the host is still queued, with a
      wait only if the weight already has a .grad. If a weight that trains is used twice in one pass,
      autograd adds up the two gradients before they have arrived.
    versions: "==0.12.26"

  - target: ai-toolkit
    test: test_generated_models_are_right
    seed_dependent: true
    message: *too_early
    reason: *summed_in_flight
    versions: "==0.12.26"
