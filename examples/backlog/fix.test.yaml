workflow: fix.troth.yaml
cases:
  - name: a fix that passes at the second attempt is pushed
    inputs: { issue: 7, title: It crashes }
    stubs:
      fix/test: [{ exit_code: 1 }, { exit_code: 0 }]
      publish/commit: {}
      publish/push: { json: { branch: fix/7 } }
    expect: { outputs: { branch: fix/7 } }

  - name: tests that never pass are not pushed
    inputs: { issue: 7, title: It crashes }
    stubs:
      fix/test: { exit_code: 1, stdout: 1 failed }
    expect: { error: 1 failed, variables: { attempts: 3 } }
