# yaml-language-server: $schema=../../schemas/known-failures.schema.json
format: 1
known_failures:
  - target: cupy
    test: test_an_impossible_request_is_refused[largest]
    message: "OverflowError: can't convert negative value to size_t"
    reason: >-
      The pool rounds a request within 512 bytes of 2**63 up to it, and SingleDeviceMemoryPool._alloc
      takes that as a signed size. So the refusal is an OverflowError and not an OutOfMemoryError.
      The pool is unharmed.
    versions: "==14.2.0"
