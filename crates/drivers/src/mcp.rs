//! Capabilities that are a tool of an MCP server.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde_json::json;
use troth_gate::{Driver, Permit, Secrets, effect::Setting};
use troth_login::{Challenge, Logins};
use troth_machine::{Failure, FailureKind, Outcome};
use troth_mcp::client::{Connection, Server};
use troth_plan::{Map, Value, expr::Entry};

use crate::{command, evaluate};

pub struct McpDriver<'a> {
    pub setting: Setting<'a>,
    pub servers: &'a Servers,
    pub logins: &'a Logins,
    pub request: &'a [Entry],
    pub tool: &'a str,
}

/// Idle connections. One that has misbehaved never comes back here.
#[derive(Default)]
pub struct Servers(Mutex<Vec<(Key, Connection)>>);

#[derive(PartialEq)]
struct Key {
    workdir: PathBuf,
    /// Its request, the variables that it was not given, and whether it trusts its folder.
    server: Value,
}

impl<E> Driver<E> for McpDriver<'_> {
    fn name(&self) -> &'static str {
        "mcp"
    }

    fn invoke(&self, permit: &Permit) -> Result<Outcome, E> {
        Ok(self.call(permit.args()).map_or_else(Outcome::Failed, Outcome::from))
    }
}

impl McpDriver<'_> {
    fn call(&self, args: &Map) -> Result<Value, Failure> {
        let server = evaluate(self.request, args)?;
        let withheld: Vec<_> = self.setting.secrets.variables().collect();
        let key = Key {
            workdir: self.setting.workdir.to_owned(),
            server: json!([server, withheld, self.setting.distrusted.is_some()]),
        };
        let mut connection = match self.servers.take(&key) {
            Some(connection) => connection,
            // Until the tool is called, nothing can have happened.
            None => {
                self.connect(&server).map_err(|failure| Failure { in_doubt: false, ..failure })?
            }
        };
        let result = connection.call(self.tool, args, self.setting)?;
        if connection.is_usable() {
            self.servers.0.lock().push((key, connection));
        }
        result
    }

    fn connect(&self, request: &Map) -> Result<Connection, Failure> {
        let server = match request.get("url") {
            Some(_) => {
                let Address { url, headers, .. } = Address::resolve(request, self.setting.secrets)?;
                Server::Remote { url, headers, logins: self.logins.clone() }
            }
            None => {
                // It is kept for later calls, so it belongs to no one step.
                let mut program =
                    command::prepare(request, Setting { run_folder: None, ..self.setting })?;
                Server::Local(
                    program.name(),
                    command::spawn(program.without(["TROTH_IDEMPOTENCY_KEY"]))?,
                )
            }
        };
        let mut connection = Connection::to(server)?;
        connection.greet(revision(request), self.setting)?;
        Ok(connection)
    }
}

/// A server at a URL.
pub struct Address {
    pub url: String,
    headers: Vec<(String, String)>,
    revision: Option<String>,
}

impl Address {
    /// Outside any call, so with no arguments.
    pub fn of(request: &[Entry], secrets: &Secrets) -> Result<Self, Failure> {
        Self::resolve(&evaluate(request, &Map::new())?, secrets)
    }

    fn resolve(request: &Map, secrets: &Secrets) -> Result<Self, Failure> {
        let unset = |cause| FailureKind::Setup.failure(cause);
        Ok(Self {
            url: secrets.resolve_url(request.get("url").unwrap_or_default()).map_err(unset)?,
            headers: secrets.resolve(request.get("headers")).map_err(unset)?,
            revision: revision(request).map(str::to_owned),
        })
    }

    pub fn challenge(self, setting: Setting<'_>) -> Result<Option<Challenge>, Failure> {
        Connection::challenge(self.url, self.headers, self.revision.as_deref(), setting)
    }
}

fn revision(request: &Map) -> Option<&str> {
    request.get("revision")?.as_str()
}

impl Servers {
    fn take(&self, key: &Key) -> Option<Connection> {
        let mut idle = self.0.lock();
        idle.retain(|(_, connection)| connection.is_usable());
        let index = idle.iter().position(|(each, _)| each == key)?;
        Some(idle.swap_remove(index).1)
    }

    /// Ends the idle servers that work in this folder, or below it.
    pub fn close_in(&self, folder: &Path) {
        let closing: Vec<_> =
            self.0.lock().extract_if(.., |(key, _)| key.workdir.starts_with(folder)).collect();
        // Each may take its grace period, which must not hold up other runs.
        drop(closing);
    }
}
