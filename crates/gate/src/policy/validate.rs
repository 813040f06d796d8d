//! Checks a policy file against a schema that is generated from the capabilities.

use std::collections::BTreeSet;

use cedar_policy::{
    ActionConstraint, ParseErrors, PolicySet, Schema, ValidationError, ValidationMode, Validator,
};
use miette::Diagnostic;
use serde_json::json;
use strum::VariantNames;
use troth_plan::{
    Capability, Class, Declarations, Finding, Map, Project, Rule, Severity, SourceFile, Span, Type,
    Value, limits::DATA_DEPTH, own_tools, suggest,
};

pub(super) fn findings(
    project: &Project,
    file: &SourceFile,
    parsed: &Result<PolicySet, ParseErrors>,
) -> Vec<Finding> {
    let finding = |rule, error: &dyn Diagnostic| {
        let range = error
            .labels()
            .and_then(|mut labels| labels.next())
            .map(|label| label.offset()..label.offset() + label.len());
        Finding::new(rule, Span::new(file.id, range.unwrap_or_default()), error.to_string())
            .help(error.help().map(|help| help.to_string()))
    };
    let policies = match parsed {
        Ok(policies) => policies,
        Err(errors) => {
            return errors.iter().map(|error| finding(Rule::InvalidDefinition, error)).collect();
        }
    };
    let schema = match Schema::from_json_value(schema(project, file)) {
        Ok(schema) => schema,
        Err(error) => {
            return vec![Finding::invalid(
                Span::top_of(file.id),
                format!("the capabilities cannot be put in a policy: {error}"),
            )];
        }
    };
    let result = Validator::new(schema).validate(policies, ValidationMode::Strict);
    let errors =
        result.validation_errors().filter(|error| !is_unknowable(project, policies, error));
    let mut findings: Vec<_> = errors.map(|error| finding(rule(error), error)).collect();
    findings.sort_by_key(|finding| finding.span);
    findings.dedup_by_key(|finding| finding.span);
    findings.extend(misspelt_roles(project, file, policies));
    findings.extend(unheld_approvers(project, file, policies));
    findings.extend(misspelt_approvers(file, policies));
    findings
}

fn rule(error: &ValidationError) -> Rule {
    match error {
        ValidationError::UnrecognizedEntityType(_)
        | ValidationError::UnrecognizedActionId(_)
        | ValidationError::UnsafeAttributeAccess(_) => Rule::UnknownName,
        ValidationError::UnsafeOptionalAttributeAccess(_) => Rule::MaybeUnset,
        _ => Rule::TypeMismatch,
    }
}

pub(super) fn named_roles(policies: &PolicySet) -> BTreeSet<String> {
    let entities = policies.policies().flat_map(|policy| policy.entity_literals());
    entities
        .filter(|uid| uid.type_name().basename() == "Role")
        .map(|uid| uid.id().unescaped().to_owned())
        .collect()
}

/// A role that nobody holds may be meant for later. One that is nearly a held role is a slip.
fn misspelt_roles(project: &Project, file: &SourceFile, policies: &PolicySet) -> Vec<Finding> {
    let named = named_roles(policies);
    let held: Vec<_> = project.permissions.roles.values().flatten().collect();
    let slip = |role: &String| {
        let help = suggest::did_you_mean(role, held.iter().filter(|each| !named.contains(**each)))?;
        let written = format!("{role:?}");
        let span = Span::new(
            file.id,
            file.text.find(&written).map(|at| at..at + written.len()).unwrap_or_default(),
        );
        Some(
            Finding::new(
                Rule::UnknownName,
                span,
                format!("nobody in the project has the role `{role}`"),
            )
            .help(help),
        )
    };
    named.iter().filter(|role| !held.contains(role)).filter_map(slip).collect()
}

/// Cedar takes any annotation, so with a slip anyone could approve.
fn misspelt_approvers(file: &SourceFile, policies: &PolicySet) -> Vec<Finding> {
    let keys: BTreeSet<_> =
        policies.policies().flat_map(|policy| policy.annotations()).map(|(key, _)| key).collect();
    let slip = |key: &str| {
        let help = suggest::did_you_mean(key, ["approvers"]).filter(|_| key != "approvers")?;
        let span = Span::new(
            file.id,
            file.text.find(&format!("@{key}")).map(|at| at..at + key.len() + 1)?,
        );
        let finding =
            Finding::new(Rule::UnknownName, span, format!("`@{key}` means nothing to Troth"))
                .help(help);
        Some(Finding { severity: Severity::Note, ..finding })
    };
    keys.into_iter().filter_map(slip).collect()
}

/// Nobody could answer such an approval, until the role is granted.
fn unheld_approvers(project: &Project, file: &SourceFile, policies: &PolicySet) -> Vec<Finding> {
    let held = || project.permissions.roles.values().flatten();
    let named: BTreeSet<_> = policies.policies().flat_map(super::approvers).collect();
    let finding = |role: &String| {
        let annotations = file.text.find("@approvers").unwrap_or_default();
        let at =
            file.text.match_indices(role.as_str()).map(|(at, _)| at).find(|at| *at > annotations);
        let span = Span::new(file.id, at.map(|at| at..at + role.len()).unwrap_or_default());
        let message = format!("nobody in the project has the role `{role}`");
        Finding::new(Rule::UnknownName, span, message)
            .help(suggest::did_you_mean(role, held()))
            .warning()
    };
    named.iter().filter(|role| held().all(|each| each != *role)).map(finding).collect()
}

/// Whether an error concerns arguments that no declaration describes, such as an MCP tool's.
/// Those are judged at each call, where an error denies.
fn is_unknowable(project: &Project, policies: &PolicySet, error: &ValidationError) -> bool {
    let is_about_arguments = match error {
        ValidationError::UnsafeAttributeAccess(_) => error.to_string().contains("`args"),
        ValidationError::UnexpectedType(_) | ValidationError::IncompatibleTypes(_) => true,
        _ => false,
    };
    let actions = match policies.policy(error.policy_id()).map(|policy| policy.action_constraint())
    {
        Some(ActionConstraint::Eq(action)) => vec![action],
        Some(ActionConstraint::In(actions)) => actions,
        _ => return false,
    };
    let is_loose = |capability: &Capability| capability.args.as_ref().is_none_or(has_unknown_part);
    is_about_arguments
        && actions.iter().all(|action| {
            project.capabilities.get(action.id().unescaped()).is_some_and(|each| is_loose(each))
        })
}

fn has_unknown_part(declarations: &Declarations) -> bool {
    fn is_unknown(ty: &Type) -> bool {
        match ty {
            Type::Any => true,
            Type::Array(items) => is_unknown(items),
            Type::Object(properties) => properties.is_empty() || has_unknown_part(properties),
            _ => false,
        }
    }
    declarations.values().any(|declaration| is_unknown(&declaration.ty))
}

fn schema(project: &Project, file: &SourceFile) -> Value {
    let action = |capability: &Capability| {
        let args = record(&capability.args.clone().unwrap_or_default());
        let attributes = json!({ "args": args, "activity": { "type": "String" }, "approved": { "type": "Boolean" }, "untrusted": { "type": "Boolean" } });
        json!({
            "memberOf": [{ "id": capability.class }],
            "appliesTo": {
                "principalTypes": ["User", "Agent"],
                "resourceTypes": ["Workflow"],
                "context": { "type": "Record", "attributes": attributes },
            },
        })
    };
    let groups = Class::VARIANTS.iter().map(|class| ((*class).to_owned(), json!({})));
    // Only those that it names, so that a policy which knows nothing of sandboxes is not held to them.
    let inner =
        own_tools::actions().iter().filter(|each| file.text.contains(&format!("{:?}", each.name)));
    let all = inner.chain(project.capabilities.values());
    let actions: Map = groups.chain(all.map(|each| (each.name.clone(), action(each)))).collect();
    let in_roles = json!({ "memberOfTypes": ["Role"] });
    json!({ "": { "entityTypes": { "User": in_roles, "Agent": in_roles, "Role": {}, "Workflow": {} }, "actions": actions } })
}

fn record(declarations: &Declarations) -> Value {
    let attribute = |(name, declared): (&String, &troth_plan::Declaration)| {
        let mut attribute = troth_plan::value::into_map(cedar_type(&declared.ty));
        attribute.insert(
            "required".into(),
            (!declared.is_optional || declared.default.is_some()).into(),
        );
        (name.clone(), attribute.into())
    };
    json!({ "type": "Record", "attributes": declarations.iter().map(attribute).collect::<Map>() })
}

fn cedar_type(ty: &Type) -> Value {
    match ty.base() {
        Type::Boolean => json!({ "type": "Boolean" }),
        Type::Integer | Type::Number => json!({ "type": "Long" }),
        Type::Array(items) => json!({ "type": "Set", "element": cedar_type(items) }),
        Type::Object(properties) => record(properties),
        _ => json!({ "type": "String" }),
    }
}

/// Cedar's parser recurses, so a deep enough policy would overflow the stack.
pub(super) fn past_limits(file: &SourceFile) -> Option<Finding> {
    const MOST_OPERATORS: usize = 256;
    let tokens = regex::Regex::new(
        r#""(?:\\.|[^"\\])*"|//.*|&&|\|\||\b(?:if|when|unless)\b|[(){}\[\];+*.-]"#,
    )
    .ok()?;
    let (mut depth, mut operators) = (0_usize, 0);
    tokens.find_iter(&file.text).find_map(|token| {
        match token.as_str() {
            "(" | "{" => depth += 1,
            "[" => (depth, operators) = (depth + 1, operators + 1),
            ")" | "}" | "]" => depth = depth.saturating_sub(1),
            ";" => operators = 0,
            other => operators += usize::from(!other.starts_with(['"', '/'])),
        }
        let message = || format!("this policy is past the limit of {DATA_DEPTH} nested brackets, or of {MOST_OPERATORS} operators");
        (depth > DATA_DEPTH || operators > MOST_OPERATORS).then(|| Finding::invalid(Span::new(file.id, token.range()), message()))
    })
}
