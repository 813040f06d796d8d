workflow: triage
description: Label new issues, several at a time, with a cap on how many are touched.
inputs:
  repo: { type: string, description: owner/name }
outputs: [labelled, left]
sandbox: workspace
limits:
  wait: 12h
  cost_usd: 5
  calls: { issues.label: 10 }
start: fetch

activities:
  fetch:
    reads: [repo]
    writes:
      issues:
        type: array
        items: { type: object, properties: { number: integer, title: string, body: string } }
    steps:
      - { id: list, call: issues.unlabelled, with: { repo: "${{ repo }}" }, set: { issues: "${{ result.json }}" } }
    next:
      - { when: size(issues) == 0, to: end }
      - { to: judge }

  # Strangers write these issues, so the agents that read them can only search, and choose a label.
  judge:
    reads: [issues, repo]
    writes:
      label: &label { type: string, enum: [bug, enhancement, question, duplicate, unsure] }
      verdicts:
        type: array
        items: { type: object, properties: { number: integer, label: *label } }
    steps:
      - id: each
        for_each: issues
        as: issue
        concurrency: 4
        steps:
          - id: read
            agent: |
              Choose one label for issue ${{ issue.number }} of ${{ repo }}. Search for duplicates first.

              ${{ issue.title }}
              ${{ issue.body }}
            tools: [issues.search]
            harness_tools: []
            returns: [label]
            limits: { cost_usd: 0.25, turns: 8 }
            on_error: { set: { label: unsure } }
        collect:
          verdicts: { number: "${{ issue.number }}", label: "${{ label }}" }
    next: apply

  apply:
    reads: [verdicts, repo]
    writes:
      labelled: { type: array, items: integer, default: [] }
      left: { type: array, items: integer, default: [], description: Issues for a person to look at }
    steps:
      - id: each
        for_each: verdicts
        as: verdict
        steps:
          - id: skip
            when: verdict.label == "unsure"
            set: { left: "${{ left + [verdict.number] }}" }
          - id: label
            when: verdict.label != "unsure"
            call: issues.label
            with: { repo: "${{ repo }}", number: "${{ verdict.number }}", label: "${{ verdict.label }}" }
            set: { labelled: "${{ labelled + [verdict.number] }}" }
            on_error: { set: { left: "${{ left + [verdict.number] }}" } }
