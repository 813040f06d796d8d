//! `troth login`

use std::{
    io::IsTerminal,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use serde_json::json;
use troth_analysis::{Workflow, current_project};
use troth_engine::{Error, Result};
use troth_gate::{
    Secrets,
    effect::{Setting, Warnings},
};
use troth_load::snapshot::Snapshot;
use troth_login::{Logins, Wishes, sign_in};
use troth_plan::{DriverSpec, Project, expr::Entry, suggest};
use troth_runtime::environment::setting;
use troth_sys::Bounds;

use super::acting_engine;
use crate::console::{Console, Exit};

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(
    after_help = "A registered client's secret, if it has one, is read from TROTH_CLIENT_SECRET."
)]
pub(crate) struct Login {
    /// A capability in troth.yaml whose `mcp` is a URL
    name: String,
    /// A client that is registered already, or the URL of its metadata document
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// A scope to ask for, besides those that the server names
    #[arg(long)]
    scope: Vec<String>,
    /// The port of http://127.0.0.1:PORT/callback, to which the browser returns [default: any]
    #[arg(long)]
    port: Option<u16>,
    /// Remove the login from this machine
    #[arg(long, conflicts_with_all = ["client_id", "scope", "port"])]
    forget: bool,
}

impl Login {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let (name, root) = (&self.name, current_project()?);
        let examined = Workflow::examine_project(&root)?;
        if examined.errors().any(|finding| finding.workflow.is_none()) {
            return Err(examined.into());
        }
        let project = &troth_load::project(&mut Snapshot::live(&root))?.definition.project;
        let request = server(project, name)?;
        let logins = Logins::at(acting_engine()?.ledger().home.logins());
        let (secrets, bounds) =
            (&Secrets::of(project, setting), &Bounds::new(PATIENCE, Vec::new()));
        let failed = |cause: String| {
            Error::Denied(format!("cannot sign in to `{name}`: {}", secrets.mask(&cause)))
        };
        let server = troth_drivers::mcp::Address::of(request, secrets)
            .map_err(|failure| failed(failure.message))?;
        if self.forget {
            let was_there = logins.forget(&server.url).map_err(Error::Usage)?;
            let said = if was_there { "is removed" } else { "was not there" };
            console.answer(&json!({ "name": name, "forgotten": was_there }), |_| {
                format!("The login for `{name}` {said}.")
            })?;
            return Ok(Exit::Success);
        }
        let warnings = &Warnings::default();
        let url = server.url.clone();
        let challenge = server
            .challenge(Setting::plain(Path::new("."), secrets, bounds, warnings))
            .map_err(|failure| failed(failure.message))?;
        let wishes = Wishes {
            client_id: self.client_id,
            client_secret: setting("TROTH_CLIENT_SECRET"),
            scopes: self.scope,
            port: self.port.unwrap_or(0),
        };
        let hint = if challenge.is_none() {
            "; it let Troth list its tools, so it may need no login"
        } else {
            ""
        };
        let show = |address: &str| {
            console.note(&format!("Open this address to sign in:\n\n  {address}\n"));
            open(address);
        };
        let lasts = sign_in(&logins, &url, &challenge.unwrap_or_default(), wishes, bounds, show)
            .map_err(|cause| failed(cause + hint))?;
        if !lasts {
            console.note("warning: the server gave no refresh token, so you must sign in again when this one expires");
        }
        console.answer(&json!({ "name": name, "lasts": lasts }), |_| {
            format!("Signed in to `{name}`.")
        })?;
        Ok(Exit::Success)
    }
}

/// `name` is a capability's, or that of the entry that lists several as `tools`.
fn server<'p>(project: &'p Project, name: &str) -> Result<&'p [Entry]> {
    let remote = project.capabilities.iter().flat_map(|(id, capability)| {
        capability.drivers.iter().filter_map(move |driver| match driver {
            DriverSpec::Mcp { request, tool }
                if request.iter().any(|entry| entry.name == "url") =>
            {
                Some((
                    id.as_str(),
                    id.strip_suffix(&format!(".{tool}")).unwrap_or(id),
                    &request[..],
                ))
            }
            _ => None,
        })
    });
    let found = remote.clone().find(|(id, entry, _)| [id, entry].contains(&&name));
    found.map(|(.., request)| request).ok_or_else(|| {
        let mut names: Vec<_> = remote.map(|(_, entry, _)| entry).collect();
        names.dedup();
        Error::Usage(format!(
            "there is no MCP server at a URL named `{name}` ({})",
            suggest::instead(name, names)
        ))
    })
}

/// The address has been printed, so a browser that does not start is no fault.
fn open(address: &str) {
    let usual = || std::io::stderr().is_terminal().then(|| "xdg-open".to_owned());
    if let Some(browser) = setting("BROWSER").or_else(usual) {
        _ = Command::new(browser)
            .arg(address)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
    }
}
