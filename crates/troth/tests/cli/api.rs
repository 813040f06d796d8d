//! The HTTP API, and the guards before every route.

use rustix::process::Signal;

use crate::{
    decisions::propose,
    harnesses::{Harness, submit},
    support::*,
};

const RELEASE: &str = "
    workflow: flow
    inputs: { version: { type: integer, default: 1 } }
    outputs: [by]
    activities:
      main:
        reads: [version]
        writes: { by: string }
        steps:
          - { id: sign, ask: 'Release ${{ version }}?', options: [go], roles: [manager], set: { by: '${{ result.by }}' } }
    ";

fn release() -> Project {
    Project::with_flow(RELEASE).file("troth.yaml", "roles: { bo: [manager] }")
}

fn start(site: &Site) -> Value {
    site.api(201, "POST /runs", json!({ "workflow": "flow" }))
}

#[test]
fn the_token_says_who_answers_and_roles_are_enforced() {
    let project = release();
    let site = project.site(&[]);
    let run = site.once(&start(&site), "waiting");
    let answer = format!("POST /questions/{}/answer", question(&run));
    assert_has(site.api(403, &answer, json!({ "option": "go" })), "needs one of the roles");
    site.api(400, &answer, json!({ "option": "go", "by": "bo" }));

    let site = Site { token: project.token(&["bo"]), ..site };
    site.api(400, &answer, json!({ "option": "stay" }));
    site.api(200, &answer, json!({ "option": "go" }));
    site.api(409, &answer, json!({ "option": "go" }));
    let run = site.once(&run, "completed");
    assert_eq!([&run["outputs"]["by"], &run["started_by"]], ["bo", "ana"]);
    let stored: String = project
        .database()
        .query_row("SELECT group_concat(key || body) FROM documents", [], |row| row.get(0))
        .unwrap();
    assert!(!stored.contains(&site.token));
}

#[test]
fn no_route_but_the_health_ones_opens_without_a_person_s_live_token() {
    let project = Project::with_activity("steps: [{ id: s, agent: Wait. }]").file(
        "troth.yaml",
        "agents: { default: { command: [sh, -c, 'echo $TROTH_STEP > token; sleep 600'] } }",
    );
    let site = project.site(&["--rate", "1000"]);
    let run = start(&site);
    eventually("the agent starts", || project.read("token").ends_with('\n'));
    let step = project.read("token").trim().to_owned();
    let revoked = project.json(0, &["token", "create", "ana"]);
    assert_eq!(site.send(text(&revoked["token"]), "GET /", &[], "").0, 200);
    project.json(0, &["token", "revoke", text(&revoked["id"])]);
    let issued = project.json(0, &["token", "issue", "bot", "core.echo"]);
    let (expired, editor) =
        (project.token(&["ana", "--for", "1ms"]), project.token(&["ana", "--mcp-only"]));

    let addresses = troth_server::http::addresses();
    assert!(addresses.len() > 40);
    let strangers = [
        ("", 401),
        (text(&revoked["token"]), 401),
        (&expired, 401),
        (text(&issued["token"]), 403),
        (&step, 403),
        (&editor, 403),
    ];
    for (method, path) in addresses.into_iter().chain([("GET".to_owned(), "/nothing")]) {
        let request =
            format!("{method} {}", path.replace("{run}", id(&run)).replace(['{', '}'], ""));
        for (token, refusal) in strangers {
            let expected = match path {
                "/health" | "/ready" => 200,
                // A signature stands in for a token there.
                "/hooks/{hook}" => 404,
                "/mcp" if [&step, &editor].iter().any(|own| *own == token) => continue,
                _ => refusal,
            };
            let (status, body) = site.send(token, &request, &[], &format!("token={token}"));
            assert_eq!(
                (status, body.contains("Wait.")),
                (expected, false),
                "{request} with {token:?}"
            );
        }
    }
    assert_eq!(site.get(&format!("/runs/{}", id(&run)))["status"], "running");

    let list = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" }).to_string();
    let tools: Value = serde_json::from_str(&site.send(&step, "POST /mcp", &[], &list).1).unwrap();
    assert_eq!(each(&tools["result"]["tools"], "name"), ["call", "expand", "submit", "give_up"]);
    site.api(200, &format!("POST /runs/{}/cancel", id(&run)), json!({}));
    site.once(&run, "cancelled");
    assert_eq!(site.send(&step, "POST /mcp", &[], &list).0, 401);
}

#[test]
fn other_hosts_origins_and_forged_forms_are_refused() {
    let project = release();
    let site = project.site(&["--host", "troth.test"]);
    let status = |headers: &[(&str, &str)]| site.send(&site.token, "GET /api/v1/me", headers, "").0;
    assert_eq!([status(&[("host", "troth.test")]), status(&[("origin", &site.url)])], [200; 2]);
    for header in [
        ("host", "elsewhere.test"),
        ("origin", "http://elsewhere.test"),
        ("origin", "null"),
        ("origin", "http://127.0.0.1:1"),
    ] {
        assert_eq!(status(&[header]), 403, "{header:?}");
    }

    let cookie = format!("troth-{}={}", site.url.rsplit(':').next().unwrap(), site.token);
    let with_cookie = |request, body: &str| site.send("", request, &[("cookie", &cookie)], body);
    assert_eq!(with_cookie("POST /api/v1/runs", r#"{"workflow": "flow"}"#).0, 401);
    assert_eq!(with_cookie("POST /workflows/flow/start", "form_key=guess").0, 403);
    assert_eq!(site.get("/runs")["runs"], json!([]));
    let page = with_cookie("GET /workflows/flow", "").1;
    let key = page.split("name=\"form_key\" value=\"").nth(1).unwrap().split('"').next().unwrap();
    assert_eq!(
        with_cookie("POST /workflows/flow/start", &format!("form_key={key}&input.version=7")).0,
        303
    );
    assert_eq!(project.json(0, &["show", "last"])["variables"]["version"], 7);
}

#[test]
fn bodies_and_rates_are_limited() {
    let project = release();
    let site = project.site(&["--rate", "1"]);
    assert_has(site.api(413, "POST /runs", json!("x".repeat(5 << 20))), "limit of 5242880 bytes");
    eventually("the allowance is spent", || {
        site.send(&site.token, "GET /api/v1/me", &[], "").0 == 429
    });
    assert_eq!(site.send(&project.token(&["bo"]), "GET /api/v1/me", &[], "").0, 200);
}

#[test]
fn lists_are_filtered_and_paged() {
    let project = release();
    let site = project.site(&[]);
    let runs: Vec<_> = (0..5).map(|_| site.once(&start(&site), "waiting")).collect();
    site.api(200, &format!("POST /runs/{}/cancel", id(&runs[2])), json!({}));
    site.once(&runs[2], "cancelled");
    let first = site.get("/runs?status=waiting&workflow=flow&limit=2");
    let second = site.get(&format!("/runs?status=waiting&limit=2&before={}", text(&first["next"])));
    assert_eq!(
        [each(&first["runs"], "run"), each(&second["runs"], "run")].concat(),
        [4, 3, 1, 0].map(|index| id(&runs[index]))
    );
    assert_eq!(
        [&second["next"], &site.get("/runs?workflow=other")["runs"]],
        [&Value::Null, &json!([])]
    );
    assert_has(
        site.api(400, "GET /runs?status=late", Value::Null),
        "`late` is not a valid `status`",
    );
    assert_has(
        site.api(400, "POST /runs", json!({ "workflow": "flow", "inputs": { "version": "x" } })),
        "must be an integer",
    );
    site.api(404, "POST /runs", json!({ "workflow": "../flow.troth.yaml" }));

    site.server.signal(Signal::TERM);
    site.server.finish().exits(0);
}

#[test]
fn every_operation_answers_as_the_openapi_document_says() {
    let Some(harness) = Harness::both("").into_iter().next() else { return };
    let finished = harness.json(0, json!([submit(json!(3))]), &["run", FLOW]);
    let project = harness
        .project
        .file(FLOW, &(dedent(NIGHTLY) + "      - { id: hold, ask: Go on?, options: [go] }\n"));
    project.write(
        "troth.yaml",
        &format!(
            "{}\nsecrets: {{ HOOK: {{ env: HOOK }} }}",
            project.read("troth.yaml").replace("{ harness: claude-code }", "{ command: ['true'] }")
        ),
    );
    project.write("hooked.troth.yaml", "{ workflow: hooked, schedule: { cron: '0 0 1 1 *' }, triggers: [{ webhook: { name: in, secret: HOOK, scheme: gitlab }, key: '${{ event.k }}' }], activities: { a: {} } }");
    let project = project.env("HOOK", "hook-secret");
    let site = project.site(&["--rate", "1000", "--allow-do"]);
    site.send("", "POST /hooks/in", &[("x-gitlab-token", "hook-secret")], r#"{"k": "k"}"#);
    let (waiting, decision, withdrawn) = (
        site.once(&start(&site), "waiting"),
        propose(&project, SHRINK),
        propose(&project, &SHRINK.replace('7', "6")),
    );
    site.api(200, &format!("POST /questions/{decision}/answer"), json!({ "option": "change" }));
    let cancelled = start(&site);
    let other = |name: &str, step: &str, status| {
        project.write(
            &format!("{name}.troth.yaml"),
            &format!("{{ workflow: {name}, activities: {{ a: {{ steps: [{step}] }} }} }}"),
        );
        site.once(&site.api(201, "POST /runs", json!({ "workflow": name })), status)
    };
    let failed = other("failing", "{ id: s, run: ['false'] }", "failed");
    let signalled = other("signalled", "{ id: s, wait: { signal: go } }", "waiting");

    let unheard = other("unheard", "{ id: s, wait: 1h }, { id: t, agent: Go. }", "waiting");
    project.write("edit.troth.yaml", "{ workflow: edit, workspace: worktree, activities: { a: { steps: [{ id: s, run: [touch, made] }] } } }");
    project.commit("first");
    let edited = project.json(0, &["run", "edit.troth.yaml"]);

    let document = site.get("/openapi.json");
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let last = path.rsplit('/').next().unwrap();
            let run = match last {
                "cancel" => &cancelled,
                "retry" => &failed,
                "tell" => &unheard,
                "changes" | "merge" | "receipt" => &edited,
                "{signal}" => &signalled,
                _ => &finished,
            };
            let concrete = path["/api/v1".len()..]
                .replace("{run}", id(run))
                .replace("{signal}", "go")
                .replace("{decision}", if last == "withdraw" { &withdrawn } else { &decision })
                .replace("{question}", question(&waiting))
                .replace("{workflow}", if last == "{workflow}" { "flow" } else { "hooked" })
                .replace("{number}", "0");
            let body = match last {
                "answer" => json!({ "option": "go" }),
                "tell" => json!({ "message": "Hello." }),
                "merge" | "retry" | "{signal}" | "revert" => json!({}),
                "do" => json!({ "prompt": "Go." }),
                "clean" => json!({ "dry_run": true }),
                "verify" => {
                    json!({ "receipt": site.get(&format!("/runs/{}/receipt", id(&edited)))["markdown"], "commit": "HEAD" })
                }
                "replay" => json!({ "policy": "forbid (principal, action, resource);" }),
                "try" => json!({ "event": {} }),
                "forget" => json!({ "key": "k" }),
                _ => json!({ "workflow": "flow" }),
            };
            let (status, response) =
                operation["responses"].as_object().unwrap().iter().next().unwrap();
            let reply = site.api(
                status.parse().unwrap(),
                &format!("{} {concrete}", method.to_uppercase()),
                body,
            );
            let schema = json!({ "allOf": [response["content"]["application/json"]["schema"]], "components": document["components"] });
            jsonschema::validate(&schema, &reply)
                .unwrap_or_else(|error| panic!("{method} {path}: {error}"));
        }
    }
    let lines = &site.get(&format!("/runs/{}/transcripts/0", id(&finished)))["lines"];
    assert_eq!(each(lines, "voice"), ["call", "result", "agent"]);
}
