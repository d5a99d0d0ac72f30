name: Survey of a real GPU
description: Give ten minutes of any NVIDIA or AMD card to make the virtual GPUs more faithful.
title: "Survey: "
body:
  - type: markdown
    attributes:
      value: |
        Close other programs that use the GPU, and run:

            vramlab survey

        It ends within 10 minutes and writes `vramlab-survey.json`. A survey with failures is the
        most useful kind, and an unfinished one is welcome too. `docs/fidelity.md` says what the
        file holds and what is taken out of it.
  - type: textarea
    id: file
    attributes:
      label: The file
      description: Drop `vramlab-survey.json` here, unedited.
    validations:
      required: true
  - type: textarea
    id: machine
    attributes:
      label: What the file cannot tell
      description: >-
        The ROCm release, a container or virtual machine, how several cards are connected, and
        anything that went wrong outside vramlab, such as a frozen desktop.
  - type: checkboxes
    id: consent
    attributes:
      label: Sharing
      options:
        - label: I have read the file, and it may be checked in under the project's licence.
          required: true
