//! Lanes in both guests, their evidence, and the confinement of agents.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use crate::{docs, support::*};

fn shell(script: &str, outputs: &[&str]) -> Value {
    json!({ "schema": "troth/lane@1", "build": { "steps": [["sh", "-c", script]], "timeoutSeconds": 600 }, "outputs": outputs })
}

#[track_caller]
fn run(project: &Project, code: i32, declaration: &Value, guest: &str) -> Value {
    project.write("lane.json", &declaration.to_string());
    project.json(
        code,
        &[
            "lane",
            "run",
            "lane.json",
            "--guest",
            guest,
            "--commit",
            &project.git(&["rev-parse", "HEAD"]),
        ],
    )
}

fn evidence(lane: &Value, name: &str) -> String {
    fs::read_to_string(Path::new(text(&lane["evidence_dir"])).join(name)).unwrap()
}

fn committed(project: Project) -> Project {
    project.commit("first");
    project
}

/// Says whether the guest is ready.
fn prepare(project: &Project, guest: &str) -> bool {
    match guest {
        "vm" => {
            tool("vm/boot").is_some()
                && project
                    .troth(&["lane", "image", "--from", tools().join("vm").to_str().unwrap()])
                    .exits(0)
                    .code
                    == 0
        }
        _ => has_bubblewrap(),
    }
}

fn two_projects_build(guest: &str) {
    let c = Project::new()
        .file("hello.c", "#include <stdio.h>\nint main(void) { puts(\"from c\"); }")
        .file("Makefile", "out.txt: hello\n\t./hello > out.txt\n");
    let python =
        Project::new().file("tool/sum.py", "open('out.txt', 'w').write(f'{sum(range(5))}\\n')");
    let page = docs::page("lanes.md");
    docs::assert_fits_schema("lane", docs::yaml_blocks(&page)[0]);
    let by_python = json!({ "schema": "troth/lane@1", "workingDirectory": "tool", "build": { "steps": [["python3", "sum.py"]], "timeoutSeconds": 600 }, "outputs": ["out.txt"] });
    for (project, declaration, expected) in [
        (c, docs::yaml_blocks(&page)[0].to_owned(), "from c\n"),
        (python, by_python.to_string(), "10\n"),
    ] {
        let commit = project.commit("first");
        if !prepare(&project, guest) {
            return;
        }
        project.write("lane.yaml", &declaration);
        let lane =
            project.json(0, &["lane", "run", "lane.yaml", "--commit", &commit, "--guest", guest]);
        assert_eq!(
            (evidence(&lane, "outputs/out.txt").as_str(), lane["lane"]["image_sha256"].is_string()),
            (expected, guest == "vm")
        );
        project.troth(&["lane", "verify", text(&lane["evidence_dir"])]).exits(0);
    }
}

#[test]
fn two_projects_build_in_a_namespace() {
    two_projects_build("namespace");
}

#[test]
fn two_projects_build_in_a_vm() {
    two_projects_build("vm");
}

#[test]
fn the_console_shows_a_vm_lane_under_its_step() {
    let project = Project::new()
        .file("lane.json", &shell("echo in the guest | tee out", &["out"]).to_string());
    project.write(
        FLOW,
        &one_activity(
            "",
            &format!(
                "steps: [{{ id: build, lane: lane.json, guest: vm, commit: '{}' }}]",
                project.commit("first")
            ),
        ),
    );
    if prepare(&project, "vm") {
        let page = project.site(&[]).page(&format!("/runs/{}", id(&project.run(0))));
        let card = page.split(r#"id="lanes""#).nth(1).unwrap();
        ["main/build", "<dd>vm</dd>", "verified", "in the guest"]
            .into_iter()
            .for_each(|part| assert_has(card, part));
    }
}

#[test]
fn a_vm_has_a_network_only_to_fetch_and_times_out() {
    let project = committed(Project::new()).env("KEY", "hidden-value");
    let probe = r#"echo "net $(grep -c eth0 /proc/net/dev), key ${KEY-none}, root $(id -u | grep -cx 0)"; touch /usr/x /x"#;
    let mut declaration = shell(&format!("{probe}; sleep 600"), &[]);
    declaration["fetch"] = shell(&format!("{probe}; true"), &[])["build"].clone();
    (declaration["secrets"], declaration["build"]["timeoutSeconds"]) = (json!(["KEY"]), json!(20));
    if prepare(&project, "vm") {
        let lane = run(&project, 1, &declaration, "vm");
        assert_eq!(each(&lane["phases"], "result"), ["exited 0", "timeout"], "{lane:#}");
        assert_has(evidence(&lane, "fetch.log"), "net 1, key none, root 0");
        ["net 0, key ***, root 0", "Read-only file system", "Permission denied"]
            .into_iter()
            .for_each(|part| assert_has(evidence(&lane, "build.log"), part));
    }
}

#[test]
fn fetch_has_the_network_and_build_has_the_secrets_and_neither_has_the_host() {
    if !has_bubblewrap() {
        return;
    }
    let project = committed(Project::new().file("private", "mine")).env("KEY", "hidden-value");
    let (url, root) = (serve(|_| (200, "served".into())), project.root.display());
    let probe = format!(
        r#"echo "net $(curl -sm 20 {url}), key ${{KEY-none}}, host $(cat '{root}/private')"; for at in '{root}' /usr /; do touch "$at/x" && echo wrote; done; grep CapEff /proc/self/status"#
    );
    let mut declaration = shell(&probe, &[]);
    (declaration["fetch"], declaration["secrets"]) = (declaration["build"].clone(), json!(["KEY"]));
    let lane = run(&project, 0, &declaration, "namespace");
    assert_has(evidence(&lane, "fetch.log"), "net served, key none, host \n");
    assert_has(evidence(&lane, "build.log"), "net , key ***, host \n");
    assert_has(evidence(&lane, "build.log"), "CapEff:\t0000000000000000");
    assert!(!evidence(&lane, "build.log").contains("wrote"));
}

#[test]
fn nothing_is_left_behind_even_when_the_engine_is_killed() {
    if !has_bubblewrap() {
        return;
    }
    let project = committed(Project::new());
    let marker = format!("9{}", std::process::id());
    let sleepers = || {
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter(|process| {
                fs::read(process.path().join("cmdline"))
                    .is_ok_and(|line| line == format!("sleep\0{marker}\0").as_bytes())
            })
            .count()
    };
    let is_tidy =
        || sleepers() == 0 && project.home.join("guests").read_dir().unwrap().count() == 0;
    let mut declaration =
        shell(&format!("mkdir -p a/b; chmod 0 a; setsid sleep {marker} & sleep {marker}"), &[]);
    project.write("lane.json", &declaration.to_string());
    let running = project.spawn(&[
        "lane",
        "run",
        "lane.json",
        "--commit",
        &project.git(&["rev-parse", "HEAD"]),
    ]);
    eventually("the build starts", || sleepers() == 2);
    drop(running);
    eventually("all is gone after a kill", is_tidy);

    declaration["build"]["timeoutSeconds"] = json!(1);
    let lane = run(&project, 1, &declaration, "namespace");
    assert_eq!([&lane["status"], &lane["teardown"]], ["timeout", "removed"]);
    eventually("all is gone after a timeout", is_tidy);
}

#[test]
fn each_way_to_fail_has_its_status_and_its_evidence() {
    if !has_bubblewrap() {
        return;
    }
    let project = committed(Project::new());
    let with = |key: &str, value: Value| {
        let mut declaration = shell("seq 2000 > out", &["out"]);
        declaration[key] = value;
        declaration
    };
    let tool = json!([{ "name": "echo", "probe": { "argv": ["echo", "v2"], "pattern": "v(\\d)", "expected": "1" } }]);
    for (declaration, status, problem) in [
        (shell("exit 124", &[]), "failed", "build"),
        (shell("true", &["out"]), "output-missing", "output-missing"),
        (shell("ln -s /etc d", &["d/passwd"]), "output-missing", "output-missing"),
        (with("maxOutputBytes", json!(2048)), "failed", "output-size"),
        (with("secrets", json!(["UNSET_HERE"])), "refused", "secret-missing"),
        (with("toolchain", tool), "refused", "toolchain-contract"),
    ] {
        let lane = run(&project, 1, &declaration, "namespace");
        assert_eq!((text(&lane["status"]), each(&lane["problems"], "id")), (status, vec![problem]));
        assert_eq!(
            project.json(0, &["lane", "verify", text(&lane["evidence_dir"])])["status"],
            status
        );
    }
    assert_has(
        run(&project, 1, &shell("true", &[]), "vm")["problems"].clone(),
        if tools().join("vm").exists() { "troth lane image" } else { "qemu" },
    );
}

#[test]
fn the_checkout_is_the_commit_and_what_it_would_lack_is_named() {
    if !has_bubblewrap() {
        return;
    }
    let project =
        Project::new().file("kept", "committed").file(".gitattributes", "kept export-ignore");
    symlink("/etc", project.root.join("link")).unwrap();
    project.commit("first");
    project.write("kept", "edited");
    assert_eq!(
        evidence(&run(&project, 0, &shell("cat kept; ls -A", &[]), "namespace"), "build.log"),
        "committed.gitattributes\nkept\nlink\n"
    );
    let mut escaping = shell("true", &["link/out"]);
    escaping["inputs"] = json!(["link/passwd", "absent"]);
    assert_eq!(
        each(&run(&project, 1, &escaping, "namespace")["problems"], "id"),
        ["candidate-path", "candidate-path", "output-path"]
    );

    project.write("big.bin", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n");
    let commit = project.commit("a pointer");
    assert_has(
        run(&project, 1, &shell("true", &[]), "namespace")["problems"].clone(),
        "`big.bin` is a Git LFS pointer",
    );
    project.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},vendor")]);
    project.git(&["commit", "--message", "a submodule"]);
    assert_has(
        run(&project, 1, &shell("true", &[]), "namespace")["problems"].clone(),
        "`vendor` is a submodule",
    );
}

#[test]
fn validation_lists_every_fault() {
    let faulty = r#"{"schema": "troth/lane@1", "commit": "main", "commit": "v1", "build": {"steps": ["make all"]},
        "fetch": {"steps": [], "timeoutSeconds": 0}, "inputs": ["../x"], "outputs": ["/x", "a.VDI"], "maxOutputBytes": 4096.5, "secrets": null}"#;
    let report = Project::new().file("lane.json", faulty).json(1, &["lane", "check", "lane.json"]);
    let expected = "declaration-json declaration-json declaration-json commit timeout timeout argv input-path output-path output-forbidden output-size secret-name";
    assert_eq!(
        (each(&report["problems"], "id").join(" ").as_str(), &report["declaration_sha256"]),
        (expected, &Value::Null)
    );
}

#[test]
fn digests_follow_rfc_8785() {
    let example = json!({
        "schema": "projectbuddy/lane-workload@2", "commit": "5f1c0de5f1c0de5f1c0de5f1c0de5f1c0de5f1c0", "workingDirectory": "tides",
        "fetch": { "steps": [["cargo", "fetch"]], "timeoutSeconds": 120 }, "build": { "steps": [["make", "report"]], "timeoutSeconds": 600 },
        "inputs": ["tides/Makefile"], "outputs": ["out/report.csv"], "maxOutputBytes": 65536, "secrets": ["TIDE_KEY"],
        "toolchain": [{ "name": "cargo", "probe": { "argv": ["cargo", "-V"], "pattern": "cargo (\\S+) .*", "expected": "1.95.0" } }],
    });
    let digest = Project::new()
        .file("lane.json", &format!("\u{feff}{example:#}"))
        .json(0, &["lane", "check", "lane.json"])["declaration_sha256"]
        .clone();
    assert_eq!(digest, "53a32129840e4a6bbd0a09570341c9c7d23060a63f3157adbb4b38227f87c922");
    let Some(vectors) = data("jcs") else { return };
    for name in ["arrays", "french", "structures", "unicode", "values", "weird"] {
        let [input, output] = ["input", "output"]
            .map(|side| fs::read(vectors.join(format!("{side}/{name}.json"))).unwrap());
        assert_eq!(
            troth_lane::canonical(&serde_json::from_slice(&input).unwrap()),
            output,
            "{name}"
        );
    }
}

#[test]
fn cosign_and_verify_accept_the_evidence_and_reject_tampering() {
    let Some(cosign) = tool("bin/cosign").filter(|_| has_bubblewrap()) else { return };
    let project = committed(Project::new());
    let lane = run(&project, 0, &shell("echo built > out", &["out"]), "namespace");
    let folder = Path::new(text(&lane["evidence_dir"]));
    let accepts = || {
        let offline = [
            "--dev-bind",
            "/",
            "/",
            "--unshare-net",
            &cosign,
            "verify-blob-attestation",
            "--key",
            "signer.pem",
            "--signature",
            "attestation.dsse.json",
        ];
        let cosign = project
            .program("bwrap")
            .current_dir(folder)
            .args(offline)
            .args(["--type", "slsaprovenance1", "--insecure-ignore-tlog", "outputs/out"])
            .output();
        (
            cosign.unwrap().status.success(),
            project.troth(&["lane", "verify", folder.to_str().unwrap()]).code,
        )
    };
    assert_eq!(accepts(), (true, 0));
    Project::new().troth(&["lane", "verify", folder.to_str().unwrap()]).exits(3);
    for (name, from, to, cosign_accepts) in [
        ("outputs/out", "built", "forged", false),
        ("attestation.dsse.json", "eyJ", "eyK", false),
        ("evidence.json", "succeeded", "failed", true),
    ] {
        let original = evidence(&lane, name);
        fs::write(folder.join(name), original.replacen(from, to, 1)).unwrap();
        assert_eq!(accepts(), (cosign_accepts, 1), "{name}");
        fs::write(folder.join(name), original).unwrap();
    }
}

#[test]
fn the_namespace_guest_works_without_root() {
    if !has_bubblewrap() {
        return;
    }
    let project =
        Project::new().file("lane.json", &shell("echo built > out", &["out"]).to_string());
    let (commit, base) = (project.commit("first"), project.root.parent().unwrap());
    let mut command = project.program(TROTH);
    if rustix::process::getuid().is_root() {
        // The build folder may be out of that user's reach.
        fs::copy(TROTH, base.join("troth")).unwrap();
        fs::set_permissions(base, fs::Permissions::from_mode(0o755)).unwrap();
        assert!(
            project
                .program("chown")
                .args(["-R", "65534:65534"])
                .arg(base)
                .status()
                .unwrap()
                .success()
        );
        command = project.program("setpriv");
        command
            .args(["--reuid", "65534", "--regid", "65534", "--clear-groups"])
            .arg(base.join("troth"))
            .env("HOME", base)
            .env("PATH", "/usr/bin:/bin");
    }
    Ran::from(command.args(["lane", "run", "lane.json", "--commit", &commit]).output().unwrap())
        .exits(0)
        .says("outputs/out");
}

#[test]
fn a_lane_step_passes_the_gate_and_fails_unless_its_status_is_read() {
    if !has_bubblewrap() {
        return;
    }
    let flow = |set| {
        one_activity(
            "inputs: { sha: string }",
            &format!(
                "reads: [sha]\nwrites: {{ got: string }}\nsteps: [{{ id: s, lane: lane.json, commit: '${{{{ sha }}}}', set: {{ got: '${{{{ result.{set} }}}}' }} }}]"
            ),
        )
    };
    let project =
        Project::with_flow(&flow("status")).file("lane.json", &shell("exit 2", &[]).to_string());
    let args = ["run", FLOW, "-i", &format!("sha={}", project.commit("first"))];
    let run = project.json(0, &args);
    assert_eq!(
        [
            &run["variables"]["got"],
            &project.events(id(&run), "call_started")[0]["call"]["capability"]
        ],
        ["failed", "lane.run"]
    );
    project.write(FLOW, &flow("evidence_dir"));
    assert_has(project.json(1, &args)["error"].clone(), "the build phase exited with code 2");
    project.write("lane.json", &shell("true", &["../x"]).to_string());
    project.troth(&["check"]).exits(1).says("[output-path]");
}

#[test]
fn a_confined_agent_cannot_read_the_state_or_change_what_governs_it() {
    if !has_bubblewrap() {
        return;
    }
    let attempts = r#"
        test -e "$TROTH_HOME/ledger.db" && echo state >> reached
        for file in flow.troth.yaml troth.yaml rules/policy.cedar; do echo >> $file && echo $file >> reached; done
        mv rules moved && mv moved rules && echo folder >> reached
        echo own >> reached
        "#;
    for (confine, reached, counter) in
        [("", 1, "agents_confined"), ("confine: false", 6, "agents_unconfined")]
    {
        let project = Project::with_activity("steps: [{ id: s, agent: Try. }]")
            .file("troth.yaml", &format!("policy: rules/policy.cedar\nagents: {{ default: {{ command: [sh, agent.sh], {confine} }} }}\n"))
            .file("rules/policy.cedar", "permit (principal, action, resource);")
            .file("agent.sh", attempts);
        let report = project.json(0, &["audit", id(&project.run(0))]);
        assert_eq!(
            (project.read("reached").lines().count(), &report["stats"][counter]),
            (reached, &json!(1)),
            "{}",
            project.read("reached")
        );
    }
}

#[test]
fn a_run_s_audit_and_its_bundle_cover_the_evidence_of_its_lanes() {
    if !has_bubblewrap() {
        return;
    }
    let project = Project::with_activity(
        "writes: { dir: string }\nsteps: [{ id: s, lane: lane.json, set: { dir: '${{ result.evidence_dir }}' } }]",
    );
    let mut declaration = shell("date +%N > out", &["out"]);
    declaration["commit"] = project.commit("first").into();
    project.write("lane.json", &declaration.to_string());
    let other = project.run(0);
    for (change, code) in [
        ("true", 0),
        ("echo x > $0/outputs/out", 1),
        ("echo x > $0/outputs/more", 1),
        ("rm $0/build.log", 1),
        ("rm -r $0; cp -r $1 $0", 1),
        ("rm -r $0", 3),
    ] {
        let run = project.run(0);
        let folders = [&run, &other].map(|each| text(&each["variables"]["dir"]));
        let script = format!("chmod -R u+w $0; {change}");
        Ran::from(project.program("sh").args(["-c", &script]).args(folders).output().unwrap())
            .exits(0);
        let report = project.json(code, &["audit", id(&run)]);
        assert_eq!(
            each(&report["violations"], "kind") == ["altered_evidence"],
            code == 1,
            "{change}"
        );
        project.troth(&["export", id(&run), "--output", "bundle"]).exits(0);
        project.json(code, &["audit", "--bundle", "bundle"]);
    }
}

#[test]
fn only_what_the_build_wrote_is_an_output() {
    if !has_bubblewrap() {
        return;
    }
    let project = committed(
        Project::new()
            .file("out", "same\n")
            .file("dist/kept", "old")
            .file("Makefile", "out: Makefile\n\techo made > out\n"),
    );
    for (script, output, made) in [
        ("true", "out", &[][..]),
        ("chmod +x out; mv out aside; mv aside out", "out", &[]),
        ("echo same > out", "out", &["out"]),
        ("make", "out", &["out"]),
        ("true", "dist", &[]),
        ("mkdir dist/js; touch dist/js/b dist/a", "dist", &["dist/a", "dist/js/b"]),
        ("touch dist/a; ln -s /etc/passwd dist/b", "dist", &[]),
    ] {
        let lane =
            run(&project, i32::from(made.is_empty()), &shell(script, &[output]), "namespace");
        assert_eq!(
            (each(&lane["outputs"], "path"), lane["status"] == "output-missing"),
            (made.to_vec(), made.is_empty()),
            "{script}"
        );
        project.troth(&["lane", "verify", text(&lane["evidence_dir"])]).exits(0);
    }
    assert_eq!(
        each(
            &run(&project, 1, &shell("touch dist/known_hosts", &["dist"]), "namespace")["problems"],
            "id"
        ),
        ["output-forbidden"]
    );
}

#[test]
fn check_refuses_what_run_would_in_a_repository_of_either_hash() {
    if !has_bubblewrap() {
        return;
    }
    for hash in ["sha1", "sha256"] {
        let project = Project::new();
        project.git(&["init", "--object-format", hash]);
        symlink("../outside", project.root.join("link")).unwrap();
        let first = project.commit("first");
        let head = project.file("more", "");
        let (project, tool) = (
            committed(head),
            json!([{ "name": "echo", "probe": { "argv": ["echo", "2"], "pattern": "(.)", "expected": "1" } }]),
        );
        for (key, value, problem) in [
            ("inputs", json!(["more"]), None),
            ("commit", json!("0".repeat(40)), None),
            ("commit", json!(first), Some("commit")),
            ("inputs", json!(["link"]), Some("candidate-path")),
            ("secrets", json!(["UNSET_HERE"]), Some("secret-missing")),
            ("toolchain", tool, Some("toolchain-contract")),
        ] {
            let mut declaration = shell("true", &[]);
            declaration[key] = value;
            project.write("lane.json", &declaration.to_string());
            for command in ["check", "run"] {
                let found = project
                    .json(i32::from(problem.is_some()), &["lane", command, "lane.json", "--head"]);
                assert_eq!(
                    each(&found["problems"], "id"),
                    Vec::from_iter(problem),
                    "{hash} {command} {key}"
                );
            }
        }
        project.write("lane.json", &shell("true", &[]).to_string());
        for short in ["HEAD", &first[..first.len() - 24]] {
            project.troth(&["lane", "check", "lane.json", "--commit", short]).exits(1);
        }
    }
}

fn an_ordinary_build_works_within_its_caps(guest: &str) {
    let library = committed(Project::new().file("version", "pinned"));
    let project = committed(Project::new());
    if !prepare(&project, guest) {
        return;
    }
    project.git(&[
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        "--name",
        "lib",
        library.root.to_str().unwrap(),
        "vendor/lib",
    ]);
    let commit = project.commit("a submodule");
    fs::remove_dir_all(project.root.join("vendor")).unwrap();
    let script = "echo $(id -un) $USER $(getent hosts localhost $(hostname) | wc -l) $TROTH_COMMIT $(cat vendor/lib/version) > out";
    let mut declaration = shell(script, &["out"]);
    (declaration["inputs"], declaration["maxDiskBytes"]) =
        (json!(["vendor/lib/version"]), json!(1 << 20));
    let out = evidence(&run(&project, 0, &declaration, guest), "outputs/out");
    assert_eq!(out, format!("lane lane 2 {commit} pinned\n"));

    let filler = "for n in 1 2 3 4; do head -c 600000 /dev/zero > $n; done; sync; sleep 500";
    let can_limit = guest == "vm" || troth_sandbox::MemoryLimit::new(1 << 30).is_ok();
    for (cap, bytes, script) in [
        ("maxDiskBytes", 1 << 20, filler),
        ("maxMemoryBytes", 256 << 20, "head -c 900M /dev/zero | tail"),
    ] {
        let mut declaration = shell(script, &[]);
        declaration[cap] = json!(bytes);
        let expected = if cap == "maxDiskBytes" || can_limit {
            format!("reached its `{cap}`")
        } else {
            "cannot be enforced".to_owned()
        };
        assert_has(run(&project, 1, &declaration, guest)["problems"].clone(), &expected);
    }
}

#[test]
fn an_ordinary_build_works_in_a_namespace() {
    an_ordinary_build_works_within_its_caps("namespace");
}

#[test]
fn an_ordinary_build_works_in_a_vm() {
    an_ordinary_build_works_within_its_caps("vm");
}

#[test]
fn a_rebuild_finds_an_output_that_comes_out_otherwise() {
    if !has_bubblewrap() {
        return;
    }
    let project = committed(Project::new());
    for (script, code, says) in [
        ("echo 1 > out", 0, "gave the same outputs"),
        ("date +%N > out", 1, "`out` has the digest"),
    ] {
        let lane = run(&project, 0, &shell(script, &["out"]), "namespace");
        let verify = ["lane", "verify", "--rebuild", text(&lane["evidence_dir"])];
        project.troth(&verify).exits(code).says(says);
        assert_eq!(Project::new().json(3, &verify)["rebuild_dir"], Value::Null);
    }
}
