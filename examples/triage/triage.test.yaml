workflow: triage.troth.yaml
cases:
  - name: with no new issues, no agent runs
    inputs: { repo: acme/tides }
    stubs: { fetch/list: { json: [] } }
    expect: { path: [fetch] }

  - name: an agent that fails leaves its issue, and so does the cap
    inputs: { repo: acme/tides }
    stubs:
      fetch/list:
        json: [&issue { number: 7, title: It crashes, body: "" }, *issue, *issue, *issue, *issue, *issue,
               *issue, *issue, *issue, *issue, *issue, { number: 8, title: One too many, body: "" }]
      judge/read: [{ error: over budget }, { label: bug }]
      apply/label: {}
    expect:
      outputs: { labelled: [7, 7, 7, 7, 7, 7, 7, 7, 7, 7], left: [7, 8] }
