//! Real toolchains in a sandbox, on registries that the test serves on its own loopback.

use std::process::Command;

use crate::{
    governed,
    harnesses::{apart, submit},
    support::*,
};

/// One package for each of npm, pip and Cargo, which says `4`, at `base`.
fn publish(project: &Project, base: &str) {
    let script = format!(
        r#"
        mkdir -p ../site/simple/four ../site/fo/ur ../src/package ../src/four-1.0.0/src ../src/wheel/four-1.dist-info; cd ../src
        echo '{{"name":"four","version":"1.0.0"}}' > package/package.json; echo 'module.exports = 4' > package/index.js
        tar czf ../site/four.tgz package
        echo '{{"name":"four","dist-tags":{{"latest":"1.0.0"}},"versions":{{"1.0.0":{{"name":"four","version":"1.0.0","dist":{{"tarball":"{base}/four.tgz"}}}}}}}}' > ../site/four
        printf '[package]\nname="four"\nversion="1.0.0"\n' > four-1.0.0/Cargo.toml; echo 'pub const N: u8 = 4;' > four-1.0.0/src/lib.rs
        tar czf ../site/four.crate four-1.0.0; echo '{{"dl":"{base}/{{crate}}.crate"}}' > ../site/config.json
        echo '{{"name":"four","vers":"1.0.0","deps":[],"features":{{}},"cksum":"'$(sha256sum < ../site/four.crate | cut -c-64)'"}}' > ../site/fo/ur/four
        cd wheel; echo 'print(4)' > four.py; touch four-1.dist-info/RECORD
        printf 'Metadata-Version: 2.1\nName: four\nVersion: 1\n' > four-1.dist-info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > four-1.dist-info/WHEEL
        python3 -m zipfile -c ../../site/four-1-py3-none-any.whl *
        echo '<a href="/four-1-py3-none-any.whl">four</a>' > ../../site/simple/four/index.html
        "#
    );
    Ran::from(project.program("sh").args(["-ec", &script]).output().unwrap()).exits(0);
}

fn with_toolchains(command: &mut Command) -> &mut Command {
    let cargo = std::path::Path::new(env!("CARGO")).parent().unwrap();
    let folders = [
        tools().join("bin"),
        cargo.to_owned(),
        "/usr/bin".into(),
        "/bin".into(),
        tools().join("conda/bin"),
    ];
    command.env("PATH", std::env::join_paths(folders).unwrap())
}

#[test]
fn an_agent_mends_a_node_project_with_a_new_dependency_and_commits() {
    if tool("conda/bin/npm").is_none() {
        return;
    }
    for harness in governed::both("Bash", "network: ['127.0.0.1:18080'], protect: [test.js]", "") {
        let project = &harness.project;
        publish(project, "http://127.0.0.1:18080");
        project.write("../home/.npmrc", "registry=http://127.0.0.1:18080/\naudit=false\nupdate-notifier=false\n//127.0.0.1:18080/:_authToken=the-token\n");
        project.write("package.json", r#"{ "scripts": { "test": "node test.js" } }"#);
        project.write(".gitignore", "node_modules\n");
        project.write("old/sum.js", "module.exports = 5");
        let test = "const server = require('http').createServer((_, reply) => reply.end(String(require('./lib/sum')))).listen(3000, '127.0.0.1');
            fetch('http://127.0.0.1:3000').then(reply => reply.text()).then(sum => { console.log('sum is ' + sum); process.exit(sum == 4 ? 0 : 1) })";
        project.write("test.js", test);
        project.commit("broken");
        let lines = [
            "mkdir lib && git mv old/sum.js lib/; npm test",
            "npm install four && echo \"module.exports = require('four')\" > lib/sum.js; cat ~/.npmrc",
            "npm test && git add -A && git commit -qm \"$(cat <<'EOF'\nMend the sum :)\nEOF\n)\"",
        ];
        let script: Value =
            lines.map(|line| harness.shell(line)).into_iter().chain([submit(json!(1))]).collect();
        let run = Ran::from(
            with_toolchains(&mut harness.command(&script, &["run", FLOW])).output().unwrap(),
        )
        .exits(0)
        .json();
        ["sum is 5", "sum is 4", "audit=false"]
            .iter()
            .for_each(|said| assert_has(harness.told(), said));
        assert!(!harness.told().contains("the-token"));
        let changes = project.git(&[
            "show",
            "--format=%s",
            "--name-only",
            "--no-renames",
            &format!("troth/{}", id(&run)),
        ]);
        assert_eq!(
            changes,
            "Mend the sum :)\n\nlib/sum.js\nold/sum.js\npackage-lock.json\npackage.json"
        );
        assert_eq!(
            (&run["refused"], &harness.assert_all_was_judged(&run)["coverage"]["judged"]),
            (&json!([]), &json!(4))
        );
    }
}

#[test]
fn cargo_npm_and_pip_fetch_through_the_proxy_and_an_upstream_one() {
    if !has_bubblewrap() || tool("conda/bin/npm").is_none() {
        return;
    }
    let script = "cargo run -q; npm install -s --no-audit --registry http://registry.example four; node -p 'require(\"four\")'
        python3 -m venv env; env/bin/pip install -q --disable-pip-version-check --trusted-host registry.example -i http://registry.example/simple four; env/bin/python -m four
        curl -s --proxytunnel http://registry.example/config.json; curl -s --proxytunnel http://other.example/ || echo refused";
    let step = json!({ "id": "s", "sandbox": "dev", "run": ["sh", "-ec", script], "set": { "said": "${{ result.lines }}" } });
    let project = Project::with_flow(&one_activity("outputs: [said]", &format!("writes: {{ said: array }}\nsteps: [{step}]")))
        .file("troth.yaml", "sandboxes: { dev: { network: [registry.example] } }")
        .file("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nfour = { version = '1', registry = 'own' }")
        .file("src/main.rs", "fn main() { println!(\"{}\", four::N) }")
        .file("package.json", "{}")
        .file("../home/.cargo/config.toml", "[registries.own]\nindex = 'sparse+http://registry.example/'");
    publish(&project, "http://registry.example");
    let mut command = apart(&project, "scripted_model.py");
    with_toolchains(&mut command)
        .envs(["HTTPS_PROXY", "http_proxy"].map(|name| (name, "http://127.0.0.1:18080")));
    let run = Ran::from(command.args(["[]", TROTH, "run", FLOW, "--json"]).output().unwrap())
        .exits(0)
        .json();
    assert_eq!(
        run["outputs"]["said"],
        json!(["4", "4", "4", r#"{"dl":"http://registry.example/{crate}.crate"}"#, "refused"])
    );
    let asked = project.read("../site.log");
    ["GET http://registry.example/four.crate", "CONNECT registry.example:80"]
        .iter()
        .for_each(|line| assert_has(asked.clone(), line));
    assert!(!asked.contains("other.example"));
}

#[test]
fn an_ordinary_user_has_the_same_walls() {
    if !has_bubblewrap() {
        return;
    }
    let step = "{ id: s, run: [sh, -ec, 'test $(id -u) = 1234; test ! -e ../../../ledger.db; git commit -q --allow-empty -m inside'] }";
    let project = Project::with_flow(&one_activity(
        "workspace: worktree\nsandbox: workspace",
        &format!("steps: [{step}]"),
    ));
    project.commit("first");
    let mut command = project.program("bwrap");
    command.args([
        "--dev-bind",
        "/",
        "/",
        "--unshare-user",
        "--uid",
        "1234",
        "--cap-drop",
        "ALL",
        TROTH,
        "run",
        FLOW,
        "--json",
    ]);
    let run = Ran::from(command.output().unwrap()).exits(0).json();
    assert_eq!(
        project.git(&["log", "-1", "--format=%s", &format!("troth/{}", id(&run))]),
        "inside"
    );
}

#[test]
fn with_no_bubblewrap_hello_runs_a_sandbox_stops_and_lost_confinement_is_told() {
    let project =
        Project::new().file("../bin/bwrap", "#!/bin/sh\necho no namespaces here >&2; exit 1");
    Ran::from(project.program("chmod").args(["+x", "../bin/bwrap"]).output().unwrap()).exits(0);
    let path = format!("{}:/usr/bin:/bin", project.root.with_file_name("bin").display());
    let project = project.env("PATH", &path);
    project.troth(&["init"]).exits(0);
    project.troth(&["run", "hello.troth.yaml"]).exits(0);
    assert_has(project.json(0, &["doctor"])["sandbox"]["remedy"].clone(), "no namespaces here");

    project.write("troth.yaml", "agents: { default: { command: [touch, ran] } }");
    project.write(FLOW, &one_activity("", "steps: [{ id: s, agent: Go., sandbox: workspace }]"));
    assert_has(project.run(3)["error"].clone(), "it needs user namespaces");
    assert!(!project.root.join("ran").exists());
    project.write(FLOW, &one_activity("", "steps: [{ id: s, agent: Go. }]"));
    assert_has(
        project.run(0)["warnings"][0].clone(),
        "ran unconfined, since bubblewrap cannot start: no namespaces here",
    );
}

#[test]
fn a_command_agent_has_walls_the_proxy_and_its_tools() {
    if !has_bubblewrap() {
        return;
    }
    let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "submit", "arguments": { "values": { "n": 1 } } } });
    let project = Project::with_activity(
        "writes: { n: integer }\nsteps: [{ id: s, agent: Go., returns: [n] }]",
    )
    .file("troth.yaml", "agents: { default: { command: [sh, agent.sh], sandbox: workspace } }")
    .file(
        "agent.sh",
        &format!(
            "cat ../private > seen; curl -s http://unlisted.example/; echo '{message}' | troth mcp"
        ),
    )
    .file("../private", "x");
    let run = project.run(0);
    assert_eq!(
        (project.read("seen"), &run["refused"][0]["args"]["host"]),
        (String::new(), &json!("unlisted.example"))
    );
    project
        .troth(&["audit", id(&run)])
        .exits(0)
        .says("not covered: 1 session of a `command` agent");
}
