//! Cedar policy. Anything that goes wrong with it is a denial.

mod forecast;
mod request;
mod validate;

use std::collections::HashMap;

use cedar_policy::{Authorizer, Decision, PolicyId, PolicySet};
use indexmap::IndexMap;
use parking_lot::Mutex;
use troth_machine::{Ruling, Verdict};
use troth_plan::{Capability, Finding, Map, Project, SourceFile, builtin, digest, suggest};

pub use self::forecast::{Forecast, Occasion, Outlook};
use crate::Circumstances;

const DEFAULT: &str = r#"
@id("default-allow")
permit (principal, action in [Action::"read", Action::"write"], resource);

@id("default-approved")
permit (principal, action in Action::"destructive", resource) when { context.approved };
"#;

pub struct Policy {
    /// Or why there is none to ask.
    policies: Result<PolicySet, String>,
    roles: IndexMap<String, Vec<String>>,
    digest: troth_plan::Digest,
    reads_arguments: bool,
    /// By all that Cedar was given, so a known one is the one that it would give again.
    responses: Mutex<HashMap<String, Response>>,
}

const RESPONSES_KEPT: usize = 1024;
const LARGEST_KEPT: usize = 512;
const PARSER_STACK: usize = 14 << 20;

/// One evaluation.
#[derive(Clone)]
struct Response {
    is_allowed: bool,
    policies: Vec<String>,
    /// Of those of them that name any.
    approvers: Vec<Vec<String>>,
    error: Option<String>,
}

impl Policy {
    /// The project's policy, from `file` or else the default one, and what is wrong with it.
    pub fn new(project: &Project, file: Option<&SourceFile>) -> (Self, Vec<Finding>) {
        let text = file.map_or(DEFAULT, |file| &file.text);
        if let Some(finding) = file.and_then(validate::past_limits) {
            return (
                Self::broken(project, format!("the policy is invalid: {}", finding.message)),
                vec![finding],
            );
        }
        // Cedar's parser recurses, and a server's threads have less stack than the limits allow for.
        let (parsed, findings) = stacker::maybe_grow(PARSER_STACK / 2, PARSER_STACK, || {
            let parsed = text.parse::<PolicySet>();
            let findings = file.map(|file| validate::findings(project, file, &parsed));
            (parsed, findings.unwrap_or_default())
        });
        let policies = match findings.iter().find(|finding| finding.is_error()) {
            Some(finding) => Err(format!("the policy is invalid: {}", finding.message)),
            None => parsed.map_err(|error| format!("the policy is invalid: {error}")),
        };
        (Self::with(project, policies, text), findings)
    }

    /// Denies everything, for this reason.
    pub fn broken(project: &Project, reason: String) -> Self {
        Self::with(project, Err(reason), "")
    }

    fn with(project: &Project, policies: Result<PolicySet, String>, text: &str) -> Self {
        let roles = project.permissions.roles.clone();
        let digest = digest::sha256(serde_json::json!([text, roles]).to_string());
        Self {
            policies,
            roles,
            digest,
            reads_arguments: text != DEFAULT,
            responses: Mutex::default(),
        }
    }

    pub fn digest(&self) -> &troth_plan::Digest {
        &self.digest
    }

    /// Whether some policy is about this action by its name.
    pub fn names(&self, action: &str) -> bool {
        let mut named = self
            .policies
            .iter()
            .flat_map(PolicySet::policies)
            .flat_map(|policy| policy.entity_literals());
        named.any(|uid| uid.type_name().basename() == "Action" && uid.id().unescaped() == action)
    }

    pub fn roles(&self, name: &str) -> &[String] {
        self.roles.get(name).map_or(&[], Vec::as_slice)
    }

    /// A `forbid` that names a program also binds it when a sandboxed line gives its whole path.
    pub(crate) fn rule(
        &self,
        capability: &Capability,
        args: &Map,
        circumstances: &Circumstances<'_>,
    ) -> (Verdict, Ruling) {
        let as_written = self.rule_as_written(capability, args, circumstances);
        let by_name =
            request::without_folder(args).filter(|_| capability.name == builtin::HOST_RUN);
        let is_forbidden = |args: &Map| {
            let plain = self.evaluate(
                capability,
                args,
                circumstances,
                self.roles(circumstances.principal.name()),
                false,
            );
            !plain.is_allowed && !plain.policies.is_empty()
        };
        let (verdict, mut ruling) = match by_name.filter(is_forbidden) {
            Some(args) if !matches!(as_written.0, Verdict::Deny(_)) => {
                self.rule_as_written(capability, &args, circumstances)
            }
            _ => as_written,
        };
        ruling.denies = matches!(verdict, Verdict::Deny(_));
        (verdict, ruling)
    }

    fn rule_as_written(
        &self,
        capability: &Capability,
        args: &Map,
        circumstances: &Circumstances<'_>,
    ) -> (Verdict, Ruling) {
        let held = self.roles(circumstances.principal.name());
        let ask = |roles: &[String], approved| {
            self.evaluate(capability, args, circumstances, roles, approved)
        };
        let ruling = |response: &Response, approved| Ruling {
            policies: response.policies.clone(),
            digest: self.digest.clone(),
            approved,
            ..Ruling::default()
        };
        let plain = ask(held, false);
        if plain.is_allowed {
            return (Verdict::Allow, ruling(&plain, false));
        }
        if let Some(error) = &plain.error {
            return (Verdict::Deny(error.clone()), ruling(&plain, false));
        }
        let approved = ask(held, true);
        if approved.is_allowed {
            let verdict =
                if circumstances.is_approved { Verdict::Allow } else { Verdict::NeedsApproval };
            // Each `forbid` has to be lifted, while any one `permit` will do.
            let own = capability.approvers.iter().map(|role| role.name.clone()).collect();
            let mut approvers = [vec![own, approved.approvers.concat()], plain.approvers].concat();
            approvers.retain(|roles| !roles.is_empty());
            return (verdict, Ruling { approvers, ..ruling(&approved, circumstances.is_approved) });
        }
        let would_help =
            |role: &String| ask(&[held, std::slice::from_ref(role)].concat(), true).is_allowed;
        let helpful: Vec<_> =
            self.policies.iter().flat_map(validate::named_roles).filter(would_help).collect();
        let cause = match (&approved.error, approved.policies.as_slice()) {
            (Some(error), _) => error.clone(),
            (None, []) => "no policy permits it".to_owned(),
            (None, forbidding) => format!("it is forbidden by {}", suggest::list(forbidding)),
        };
        let need = match (helpful.as_slice(), approved.policies.is_empty()) {
            ([], true) => format!(
                "it would need a `permit` for Action::{:?} that these arguments meet",
                capability.name
            ),
            ([], false) => "it would need other arguments, or a change to that policy".to_owned(),
            ([role], _) => format!("it would need the role `{role}`"),
            (roles, _) => format!("it would need one of the roles {}", suggest::list(roles)),
        };
        (Verdict::Deny(format!("denied by policy, as {cause}; {need}")), ruling(&approved, false))
    }

    fn evaluate(
        &self,
        capability: &Capability,
        args: &Map,
        circumstances: &Circumstances<'_>,
        roles: &[String],
        approved: bool,
    ) -> Response {
        let no_arguments = Map::new();
        let args = if self.reads_arguments { args } else { &no_arguments };
        let ask = || self.ask_cedar(capability, args, circumstances, roles, approved);
        if args.iter().map(|(name, each)| name.len() + troth_plan::value::size(each)).sum::<usize>()
            > LARGEST_KEPT
        {
            return ask();
        }
        let key = request::key(capability, args, circumstances, roles, approved);
        if let Some(known) = self.responses.lock().get(&key) {
            return known.clone();
        }
        let (response, mut kept) = (ask(), self.responses.lock());
        if kept.len() >= RESPONSES_KEPT {
            kept.clear();
        }
        kept.insert(key, response.clone());
        response
    }

    fn ask_cedar(
        &self,
        capability: &Capability,
        args: &Map,
        circumstances: &Circumstances<'_>,
        roles: &[String],
        approved: bool,
    ) -> Response {
        let failed = |error: String| Response {
            is_allowed: false,
            policies: Vec::new(),
            approvers: Vec::new(),
            error: Some(error),
        };
        let policies = match &self.policies {
            Ok(policies) => policies,
            Err(reason) => return failed(reason.clone()),
        };

        let (entities, requests) =
            match request::build(capability, args, circumstances, roles, approved) {
                Ok(built) => built,
                Err(error) => {
                    return failed(format!("the call cannot be put to the policy: {error}"));
                }
            };
        let mut last = failed("there was nothing to evaluate".to_owned());
        for request in &requests {
            let response = Authorizer::new().is_authorized(request, policies, &entities);
            // Cedar skips a `forbid` that fails, which would allow what it was written to stop.
            let error = response
                .diagnostics()
                .errors()
                .next()
                .map(|error| format!("denied because the policy failed: {error}"));
            let mut names: Vec<_> =
                response.diagnostics().reason().map(|id| name(policies, id)).collect();
            names.sort();
            last = Response {
                is_allowed: response.decision() == Decision::Allow && error.is_none(),
                policies: names,
                approvers: response
                    .diagnostics()
                    .reason()
                    .filter_map(|id| policies.policy(id))
                    .map(approvers)
                    .collect(),
                error,
            };
            if !last.is_allowed {
                break;
            }
        }
        last
    }
}

fn name(policies: &PolicySet, id: &PolicyId) -> String {
    policies
        .policy(id)
        .and_then(|policy| annotation(policy, "id"))
        .map_or_else(|| id.to_string(), str::to_owned)
}

/// `@approvers("lead, security")`. An empty one names a role that nobody has, and so lets nobody approve.
fn approvers(policy: &cedar_policy::Policy) -> Vec<String> {
    let roles = annotation(policy, "approvers").into_iter().flat_map(|roles| roles.split(','));
    roles.map(|role| role.trim().to_owned()).collect()
}

/// Cedar's own lookup runs its parser on the key, which costs more than the ruling did.
fn annotation<'p>(policy: &'p cedar_policy::Policy, name: &str) -> Option<&'p str> {
    policy.annotations().find(|(key, _)| *key == name).map(|(_, value)| value)
}
