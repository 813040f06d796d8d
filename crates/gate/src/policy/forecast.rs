//! What a policy may say of a call whose arguments are not known yet.

use std::collections::BTreeSet;

use cedar_policy::{ActionConstraint, Effect, EntityUid, PolicySet};
use serde_json::json;
use troth_machine::Principal;
use troth_plan::{Capability, Map, Value};

use super::{PARSER_STACK, Policy};
use crate::Circumstances;

/// The policy twice over: with every test of arguments going for the call, and with every one going against it.
pub struct Forecast {
    lenient: Policy,
    strict: Policy,
    /// Everyone whom the policy tells apart, and one whom it does not know.
    names: BTreeSet<String>,
    /// Those whose effect hangs on arguments, or that name approvers.
    particular: Vec<cedar_policy::Policy>,
}

#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    pub workflow: &'a str,
    pub activity: &'a str,
    /// Without one, whoever starts the run.
    pub agent: Option<&'a str>,
    pub is_untrusted: bool,
}

/// Each is so for some caller and some arguments, or cannot be ruled out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outlook {
    pub may_go_alone: bool,
    pub may_be_asked_about: bool,
    pub may_be_denied: bool,
}

impl Policy {
    pub fn forecast(&self) -> Forecast {
        let slanted = |is_lenient| Self {
            responses: Default::default(),
            policies: self.policies.as_ref().map_err(String::clone).and_then(|policies| {
                stacker::maybe_grow(PARSER_STACK / 2, PARSER_STACK, || {
                    slanted(policies, is_lenient)
                })
            }),
            roles: self.roles.clone(),
            digest: self.digest.clone(),
            reads_arguments: false,
        };
        let is_particular = |policy: &&cedar_policy::Policy| {
            super::annotation(policy, "approvers").is_some()
                || stacker::maybe_grow(PARSER_STACK / 2, PARSER_STACK, || {
                    policy.to_json().is_ok_and(|tree| reads_arguments(&tree))
                })
        };
        let particular = self
            .policies
            .iter()
            .flat_map(PolicySet::policies)
            .filter(is_particular)
            .cloned()
            .collect();
        let literals = self
            .policies
            .iter()
            .flat_map(PolicySet::policies)
            .flat_map(|policy| policy.entity_literals());
        let people = literals.filter(|uid| ["User", "Agent"].contains(&uid.type_name().basename()));
        let names = people
            .map(|uid| uid.id().unescaped().to_owned())
            .chain(self.roles.keys().cloned())
            .chain([String::new()]);
        Forecast {
            lenient: slanted(true),
            strict: slanted(false),
            names: names.collect(),
            particular,
        }
    }
}

impl Forecast {
    /// The texts of the policies that tell one call of it from another, each with whether it is a `permit`.
    pub fn particulars(&self, capability: &Capability) -> impl Iterator<Item = (bool, String)> {
        let names = |action: &EntityUid| {
            [capability.name.as_str(), capability.class.into()].contains(&action.id().unescaped())
        };
        let bears = move |policy: &&cedar_policy::Policy| match policy.action_constraint() {
            ActionConstraint::Any => true,
            ActionConstraint::Eq(action) => names(&action),
            ActionConstraint::In(actions) => actions.iter().any(names),
        };
        let text = |policy: &cedar_policy::Policy| {
            policy.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
        };
        self.particular
            .iter()
            .filter(bears)
            .map(move |policy| (policy.effect() == Effect::Permit, text(policy)))
    }

    pub fn of(&self, capability: &Capability, occasion: Occasion<'_>) -> Outlook {
        // A policy that cannot be read denies everything, but only until it is mended.
        if self.lenient.policies.is_err() {
            return Outlook { may_go_alone: true, ..Outlook::default() };
        }
        let callers: Vec<_> = match occasion.agent {
            Some(agent) => vec![Principal::Agent(agent.to_owned())],
            None => self
                .names
                .iter()
                .flat_map(|name| [Principal::User(name.clone()), Principal::Agent(name.clone())])
                .collect(),
        };
        let mut outlook = Outlook::default();
        for principal in callers {
            let Occasion { workflow, activity, is_untrusted, .. } = occasion;
            let circumstances = Circumstances {
                principal,
                workflow,
                activity,
                out_of_scope: None,
                calls_left: None,
                is_approved: false,
                is_untrusted,
            };
            let roles = self.lenient.roles(circumstances.principal.name());
            let allows = |policy: &Policy, approved| {
                policy.evaluate(capability, &Map::new(), &circumstances, roles, approved).is_allowed
            };
            let [may, may_approved, must, must_approved] = [
                (&self.lenient, false),
                (&self.lenient, true),
                (&self.strict, false),
                (&self.strict, true),
            ]
            .map(|(policy, approved)| allows(policy, approved));
            outlook.may_go_alone |= may;
            outlook.may_be_asked_about |= (may_approved && !may) || (must_approved && !must);
            outlook.may_be_denied |= !must && !must_approved;
        }
        outlook
    }
}

fn slanted(policies: &PolicySet, is_lenient: bool) -> Result<PolicySet, String> {
    let slant = |policy: &cedar_policy::Policy| {
        let mut tree = policy.to_json().map_err(|error| error.to_string())?;
        let should_apply = is_lenient == (policy.effect() == Effect::Permit);
        for condition in
            tree.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten()
        {
            let is_when = condition.get("kind").is_some_and(|kind| kind == "when");
            condition
                .get_mut("body")
                .into_iter()
                .for_each(|body| settle(body, should_apply == is_when));
        }
        cedar_policy::Policy::from_json(Some(policy.id().clone()), tree)
            .map_err(|error| error.to_string())
    };
    PolicySet::from_policies(policies.policies().map(slant).collect::<Result<Vec<_>, _>>()?)
        .map_err(|error| error.to_string())
}

/// Gives each test of the arguments the answer that brings the whole nearest to `wanted`.
fn settle(test: &mut Value, wanted: bool) {
    for (operator, wanted) in [("&&", wanted), ("||", wanted), ("!", !wanted)] {
        if let Some(Value::Object(operands)) = test.get_mut(operator) {
            return operands.values_mut().for_each(|operand| settle(operand, wanted));
        }
    }
    if reads_arguments(test) {
        *test = json!({ "Value": wanted });
    }
}

fn reads_arguments(test: &Value) -> bool {
    let context = json!({ "Var": "context" });
    match test {
        Value::Object(fields)
            if fields.get("left") == Some(&context)
                && let Some(Value::String(field)) = fields.get("attr") =>
        {
            field == "args"
        }
        Value::Object(fields) => *test == context || fields.values().any(reads_arguments),
        Value::Array(items) => items.iter().any(reads_arguments),
        _ => false,
    }
}
