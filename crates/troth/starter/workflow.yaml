# yaml-language-server: $schema=.troth/workflow.schema.json
workflow: hello
description: Look around, and say what is here.
inputs:
  name: { type: string, default: world }
outputs: [greeting]
limits: { wait: 12h }   # agents wait out usage limits and outages
start: look

activities:
  look:
    writes:
      files: { type: array, items: string }
    steps:
      - id: list
        run: [ls]
        set: { files: "${{ result.lines }}" }
    next: greet

  greet:
    reads: [name, files]
    writes:
      greeting: string
    steps:
      - id: compose
        set:
          greeting: Hello, ${{ name }}. This folder holds ${{ size(files) }} files.
