//! What a sandbox lets through, and which one a step has.

use std::{fmt, net::IpAddr, str::FromStr};

use crate::{Definition, Effect, EffectKind, Plan, Project};

/// Its default shows the workspace, and no network.
#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    pub name: String,
    pub network: Vec<HostRule>,
    /// From the project's folder, or from the home after `~`.
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub env: Vec<String>,
    /// From the run's working directory.
    pub protect: Vec<String>,
    /// In bytes.
    pub memory: Option<u64>,
}

/// An entry of `network`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostRule {
    /// A name in lower case, `*.name`, `*`, or an address without brackets.
    pub host: String,
    /// Without one, any.
    pub port: Option<u16>,
}

impl Sandbox {
    pub const WORKSPACE: &str = "workspace";
    pub const NONE: &str = "none";
}

impl HostRule {
    pub fn allows(&self, host: &str, port: u16) -> bool {
        let is_host = match self.host.strip_prefix('*') {
            Some(ending) => host.ends_with(ending),
            None => self.host == host,
        };
        is_host && self.port.is_none_or(|own| own == port)
    }

    /// The address that it names outright.
    pub fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
            _ => (text, None),
        };
        let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        let is_label = |label: &str| {
            !label.is_empty()
                && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let is_name =
            host == "*" || host.strip_prefix("*.").unwrap_or(&host).split('.').all(is_label);
        let host = host
            .parse::<IpAddr>()
            .map(|address| address.to_string())
            .ok()
            .or(is_name.then_some(host));
        let port =
            port.map(|port| port.parse().ok().filter(|port| *port > 0).ok_or(())).transpose();
        host.zip(port.ok()).map(|(host, port)| Self { host, port }).ok_or_else(|| {
            format!("`{text}` is not a host; write `name`, `*.name` or an address, each with or without `:port`")
        })
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

impl Project {
    /// The nearest wins: the step's, the workflow's, and then the agent's.
    pub fn sandbox_of(&self, plan: &Plan, effect: &Effect) -> Option<&Sandbox> {
        let of_agent = match &effect.kind {
            EffectKind::Agent(task) => self.agents.get(task.agent_name())?.sandbox.as_ref(),
            EffectKind::Run { .. } => None,
            EffectKind::Call | EffectKind::Lane { .. } => return None,
        };
        self.sandboxes.get(&effect.sandbox.as_ref().or(plan.sandbox.as_ref()).or(of_agent)?.name)
    }
}

impl Definition {
    /// Whether one of its steps has a sandbox, or one of a workflow that it may call.
    pub fn has_sandbox(&self) -> bool {
        let has = |plan: &Plan| {
            plan.effects().any(|effect| self.project.sandbox_of(plan, effect).is_some())
        };
        self.reachable_plans().into_iter().any(|plan| has(plan))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_allows_only_what_it_names() {
        let allows = |rule: &str, host, port| rule.parse::<HostRule>().unwrap().allows(host, port);
        assert!(allows("Registry.Example.", "registry.example", 443));
        assert!(allows("*.git.example", "a.b.git.example", 22));
        assert!(allows("[0::1]:80", "::1", 80) && allows("::1", "::1", 81));
        assert!(
            !allows("*.git.example", "git.example", 22)
                && !allows("*.git.example", "notgit.example", 22)
        );
        assert!(!allows("127.0.0.1:5432", "127.0.0.1", 5433));
        for wrong in [
            "https://a.example",
            "a.example/x",
            "a.*.example",
            "*a",
            "a:0",
            "a:http",
            "",
            "10.0.0.0/8",
        ] {
            assert!(wrong.parse::<HostRule>().is_err(), "{wrong}");
        }
    }
}
