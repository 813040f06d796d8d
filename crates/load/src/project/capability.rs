//! The entries under `capabilities`.

use troth_plan::{
    Capability, Class, DriverSpec, Expr, Finding, Named, RateLimit, Reading, Type, command_result,
    expr::Entry,
};

use crate::{Reader, native::check_id, reader::Fields, snapshot, yaml::Node};

const TRAITS: [&str; 10] = [
    "class",
    "approvers",
    "description",
    "args",
    "fields",
    "rate_limit",
    "timeout",
    "idempotent",
    "untrusted",
    "accepts_untrusted",
];

/// Each driver, and its own keys.
const DRIVERS: [(&str, &[&str]); 4] = [
    ("command", &["cwd", "env", "stdin", "ok"]),
    ("http", &[]),
    ("mcp", &["env", "headers", "revision", "tool", "tools"]),
    ("workflow", &[]),
];

const MOST_PAGES: u64 = 1000;
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// One capability, or one for each listed tool of an MCP server.
pub(super) fn read(reader: &Reader, name: &Named, node: &Node) -> Vec<Capability> {
    check_id(reader, name);
    let fields =
        reader.fields(node, "a capability", &keys(node, &[&TRAITS[..], &["fallback"]].concat()));
    if let (Some(server), None) = (fields.get("mcp"), fields.get("tool")) {
        return server_tools(reader, name, server, &fields);
    }
    let mut capability = described(reader, name.clone(), &fields);
    capability.drivers.extend(driver(reader, &fields));
    capability.drivers.extend(fallbacks(reader, &fields));
    match capability.drivers.first() {
        Some(DriverSpec::Workflow { .. }) => {
            reader.forbid(&fields, ["args"], "comes from the workflow's inputs")
        }
        Some(DriverSpec::Mcp { .. }) => {}
        _ => drop(capability.args.get_or_insert_default()),
    }
    let is_command = |driver: &DriverSpec| matches!(driver, DriverSpec::Command { .. });
    capability.result =
        if capability.drivers.iter().all(is_command) { command_result() } else { Type::Any };
    vec![capability]
}

fn keys(node: &Node, more: &[&'static str]) -> Vec<&'static str> {
    let own =
        DRIVERS.iter().filter(|(driver, _)| node.get(driver).is_some()).flat_map(|(_, own)| *own);
    DRIVERS.iter().map(|(driver, _)| driver).chain(own).chain(more).copied().collect()
}

fn described(reader: &Reader, name: Named, fields: &Fields<'_>) -> Capability {
    let class = reader.choice(reader.require(fields, "class")).unwrap_or(Class::Destructive);
    Capability {
        description: reader.text(fields.get("description")),
        args: fields.get("args").map(|node| reader.properties(Some(node))),
        fields: fields.get("fields").map(|node| reader.texts(Some(node))),
        rate_limit: fields.get("rate_limit").and_then(|node| rate_limit(reader, node)),
        timeout: reader.timeout(fields.get("timeout")),
        is_idempotent: reader.boolean(fields.get("idempotent")).unwrap_or_default(),
        approvers: reader.names(fields.get("approvers")),
        is_untrusted: reader.boolean(fields.get("untrusted")).unwrap_or_default(),
        accepts_untrusted: reader.boolean(fields.get("accepts_untrusted")).unwrap_or_default(),
        ..Capability::new(name, class)
    }
}

fn rate_limit(reader: &Reader, node: &Node) -> Option<RateLimit> {
    let fields = reader.fields(node, "`rate_limit`", &["calls", "per"]);
    let calls = reader.count(reader.require(&fields, "calls"), 1_000_000);
    Some(RateLimit { per: reader.timeout(reader.require(&fields, "per"))?, calls: calls? })
}

fn server_tools(
    reader: &Reader,
    server_name: &Named,
    server: &Node,
    fields: &Fields<'_>,
) -> Vec<Capability> {
    let per_tool = TRAITS
        .into_iter()
        .filter(|key| !["timeout", "untrusted"].contains(key))
        .chain(["fallback"]);
    reader.forbid(fields, per_tool, "belongs to each entry under `tools`");
    let request = mcp_server(reader, server, fields);
    let timeout = reader.timeout(fields.get("timeout"));
    let is_untrusted = reader.boolean(fields.get("untrusted")).unwrap_or_default();
    let read_tool = |(tool, node): &(Named, Node)| {
        let name = Named::new(format!("{}.{}", server_name.name, tool.name), tool.span);
        let mut drivers =
            vec![DriverSpec::Mcp { request: request.clone(), tool: tool.name.clone() }];
        let capability = if node.is_map() {
            let fields = reader.fields(node, "a tool", &[&TRAITS[..], &["fallback"]].concat());
            drivers.extend(fallbacks(reader, &fields));
            described(reader, name, &fields)
        } else {
            Capability::new(name, reader.choice(Some(node)).unwrap_or(Class::Destructive))
        };
        Capability {
            drivers,
            timeout: capability.timeout.or(timeout),
            is_untrusted: is_untrusted || capability.is_untrusted,
            ..capability
        }
    };
    reader.entries(reader.require(fields, "tools")).iter().map(read_tool).collect()
}

fn fallbacks(reader: &Reader, fields: &Fields<'_>) -> Vec<DriverSpec> {
    let nodes = reader.list(fields.get("fallback")).iter();
    nodes
        .filter_map(|node| driver(reader, &reader.fields(node, "a fallback", &keys(node, &[]))))
        .collect()
}

fn driver(reader: &Reader, fields: &Fields<'_>) -> Option<DriverSpec> {
    let mut given = DRIVERS.iter().filter_map(|(driver, _)| Some((*driver, fields.get(driver)?)));
    let (kind, node) = given
        .next()
        .or_else(|| reader.lacks(fields, "one of `command`, `http`, `mcp`, `workflow`"))?;
    reader.forbid(
        fields,
        given.map(|(other, _)| other),
        "is a second driver; list it under `fallback`",
    );
    Some(match kind {
        "command" => {
            let (request, ok) = reader.command(node, fields);
            DriverSpec::Command { request, ok }
        }
        "http" => {
            let http = reader.fields(
                node,
                "`http`",
                &["method", "url", "headers", "body", "ok", "response", "pages"],
            );
            check_url(reader, reader.require(&http, "url"));
            reader.word(http.get("method"), &METHODS);
            DriverSpec::Http {
                request: reader.request(&http, &["method", "url", "headers", "body"]),
                reading: reading(reader, &http),
            }
        }
        "mcp" => {
            reader.forbid(fields, ["tools"], "does not go with `tool`");
            let tool = reader.text(reader.require(fields, "tool"))?;
            DriverSpec::Mcp { request: mcp_server(reader, node, fields), tool }
        }
        _ => {
            let Named { name, span } = reader.named(node)?;
            DriverSpec::Workflow {
                file: Named::new(snapshot::beside(&reader.file.path, &name), span),
            }
        }
    })
}

fn reading(reader: &Reader, http: &Fields<'_>) -> Reading {
    let status = |node: &Node| {
        let status = node.scalar().and_then(|status| u16::try_from(status.as_u64()?).ok());
        status
            .filter(|status| (200..600).contains(status))
            .or_else(|| reader.wrong(node, "statuses from 200 to 599"))
    };
    let ok = match http.get("ok") {
        Some(node) if !node.items().is_empty() => node.items().iter().filter_map(status).collect(),
        node => node.and_then(status).into_iter().collect(),
    };
    let method = http.get("method").map_or(http.get("body").map(|_| "POST"), Node::as_str);
    if method.is_some_and(|method| method != "GET") {
        reader.forbid(http, ["pages"], "goes with a GET");
    }
    Reading {
        ok,
        is_whole: reader.boolean(http.get("response")).unwrap_or_default(),
        pages: reader.count(http.get("pages"), MOST_PAGES),
    }
}

fn mcp_server(reader: &Reader, node: &Node, fields: &Fields<'_>) -> Vec<Entry> {
    let (name, value): (_, Expr) = if node.is_list() {
        reader.forbid(fields, ["headers"], "goes with a server at a URL");
        ("argv", reader.argv(node))
    } else {
        reader.forbid(fields, ["env"], "goes with a server that is a command");
        check_url(reader, Some(node));
        ("url", reader.url(node))
    };
    reader.word(fields.get("revision"), &["2025-11-25", "2026-07-28"]);
    let mut request = vec![Entry { name: name.to_owned(), span: node.span, value }];
    request.extend(reader.request(fields, &["env", "headers", "revision"]));
    request
}

fn check_url(reader: &Reader, node: Option<&Node>) {
    let is_secret =
        |text: &str| text.trim_start_matches("${{").trim_start().starts_with("secrets.");
    let is_url =
        |text: &str| text.starts_with("http://") || text.starts_with("https://") || is_secret(text);
    if let Some(node) = node.filter(|node| node.as_str().is_some_and(|text| !is_url(text))) {
        let finding = Finding::invalid(node.span, "a URL must start with `http://` or `https://`");
        reader
            .report(finding.help("a command is a list, such as `[program, argument]`".to_owned()));
    }
}
