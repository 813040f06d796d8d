workflow: backlog.troth.yaml
cases:
  - name: a fix that passes at the second attempt is proposed
    inputs: { issue: 7, title: It crashes }
    stubs:
      fix/test: [{ exit_code: 1 }, { exit_code: 0 }]
      propose/commit: {}
      propose/open: { json: { url: "https://forge.example/pulls/8" } }
    expect: { outputs: { pull_request: "https://forge.example/pulls/8" } }

  - name: an agent that gives up is quoted on the issue
    inputs: { issue: 7, title: Make it perfect }
    stubs:
      fix/edit: { give_up: The issue does not say what is wrong. }
      explain/comment: {}
    expect: { error: does not say what is wrong, path: [fix, explain] }

  - name: tests that never pass are not proposed
    inputs: { issue: 7, title: It crashes }
    stubs:
      fix/test: { exit_code: 1, stdout: 1 failed }
      explain/comment: {}
    expect: { error: 1 failed, variables: { attempts: 3 } }
