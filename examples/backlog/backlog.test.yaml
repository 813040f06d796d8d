workflow: backlog.troth.yaml
cases:
  - name: a fix is proposed with its receipt
    inputs: { issue: 7, title: It crashes }
    stubs:
      propose/fix: { branch: fix/7, summary: It no longer does. }
      propose/sign: { markdown: A receipt }
      propose/open: { json: { url: "https://forge.example/pulls/8" } }
    expect: { outputs: { pull_request: "https://forge.example/pulls/8" } }

  - name: a fix that fails is explained on the issue
    inputs: { issue: 7, title: Make it perfect }
    stubs:
      propose/fix: { error: The issue does not say what is wrong. }
      explain/comment: {}
    expect: { error: does not say what is wrong, path: [propose, explain] }
